from alembic import context
from shop.database import Base, engine


def is_shop_object(name, kind, parents):
    """Exclude Handrail's tables, which autogenerate would otherwise propose dropping."""
    return not (kind == "table" and name.startswith("handrail_"))


with engine.begin() as connection:
    context.configure(connection, target_metadata=Base.metadata, include_name=is_shop_object)
    context.run_migrations()
