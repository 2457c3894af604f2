"""Principals, which start runs and decide approvals, and the `tenant=` argument of queries."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, Final, cast

from handrail.core.text import check_name


class AllTenants(Enum):
    """The type of ALL_TENANTS. It is not a string, so no user input can equal it."""

    ALL_TENANTS = "ALL_TENANTS"

    def __repr__(self) -> str:
        return "ALL_TENANTS"

    __str__ = __repr__


ALL_TENANTS: Final = AllTenants.ALL_TENANTS

# A name selects that tenant, None selects the records that have no tenant, and ALL_TENANTS selects both.
type TenantScope = str | AllTenants | None


def to_tenant_filter(tenant: TenantScope) -> str | None:
    """Return the value that the `tenant` column must equal, or None if the query has no tenant condition."""
    if tenant is ALL_TENANTS:
        return None
    return "" if tenant is None or tenant == "" else check_name("A tenant", tenant)


def parse_tenant_option(option: str | None) -> TenantScope:
    """Convert a CLI option, query parameter or column: an absent one is ALL_TENANTS, and an empty one is no tenant."""
    return ALL_TENANTS if option is None else option or None


@dataclass(frozen=True)
class Principal:
    """A person or service that starts runs and decides approvals.

    Args:
        tenant: It can act only on the runs of this tenant, or with None on the runs that have no tenant. If this is
            omitted or ALL_TENANTS, it can act on every run, and its `tenant` attribute is None.
    """

    id: str
    roles: Collection[str] = ()
    tenant: str | None = field(default_factory=lambda: cast(Any, ALL_TENANTS))
    # This is not a field, so the stored form and the equality of principals do not depend on it.
    _is_unrestricted: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_name("A principal's id", self.id)
        if cast(object, self.tenant) is ALL_TENANTS:
            object.__setattr__(self, "tenant", None)
            object.__setattr__(self, "_is_unrestricted", True)
        elif self.tenant is not None:
            check_name("A tenant", self.tenant)
        object.__setattr__(self, "roles", normalize_names("A role", self.roles))

    @classmethod
    def of(cls, principal: Principal | str) -> Principal:
        """Return a Principal unchanged, or create one from its id."""
        return principal if isinstance(principal, Principal) else cls(principal)

    def can_access_tenant(self, tenant: str | None) -> bool:
        """Return whether it can act on a record of `tenant`, which is None or "" for a record that has no tenant."""
        return self._is_unrestricted or (self.tenant or "") == (tenant or "")

    def encode(self) -> str:
        """Return the stored JSON form."""
        return json.dumps({"id": self.id, "roles": self.roles, "tenant": self.tenant})

    @classmethod
    def decode(cls, text: str | None) -> Principal | None:
        """Parse the stored form. The owner of any tenant's run may have a null tenant, so null is no restriction."""
        return cls(**{name: value for name, value in json.loads(text).items() if value is not None}) if text else None


def normalize_names(label: str, values: Collection[str]) -> tuple[str, ...]:
    """Return the checked names, sorted and without duplicates. A string counts as one name."""
    return tuple(sorted({check_name(label, name) for name in ([values] if isinstance(values, str) else values)}))
