import sqlalchemy as sa
from alembic import op

revision, down_revision = "0001", None


def upgrade():
    def text_column(name, **options):
        return sa.Column(name, sa.String, nullable=False, **options)

    def money_column(name):
        return sa.Column(name, sa.Numeric, nullable=False)

    op.create_table(
        "users", text_column("token", primary_key=True), text_column("name"), text_column("tenant"), text_column("role")
    )
    op.create_table(
        "orders", text_column("tenant", primary_key=True), text_column("id", primary_key=True), money_column("total")
    )
    op.create_table(
        "refunds",
        text_column("key", primary_key=True),
        text_column("tenant"),
        text_column("order_id"),
        money_column("amount"),
    )
