import os
from decimal import Decimal

from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

URL = os.environ["DATABASE_URL"]
engine = create_engine(URL)
Session = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    token: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    tenant: Mapped[str]
    role: Mapped[str]


class Order(Base):
    __tablename__ = "orders"
    tenant: Mapped[str] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(primary_key=True)
    total: Mapped[Decimal]


class Refund(Base):
    __tablename__ = "refunds"
    key: Mapped[str] = mapped_column(primary_key=True)
    tenant: Mapped[str]
    order_id: Mapped[str]
    amount: Mapped[Decimal]
