"""What a column's name says about it."""

import re

_KEYS = {"id", "uuid", "guid", "key"}
_ENTITIES = {
    "account", "author", "client", "customer", "device", "household", "individual", "member",
    "participant", "patient", "person", "session", "speaker", "student", "subject", "user",
}  # fmt: skip
_SUFFIXES = {"code", "name", "no", "nr", "num", "number"}


def words(name: str) -> list[str]:
    """`customerID`, `customer_id` and `Customer Id` all give customer, id."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    parts = [word.lower() for word in found]
    if len(parts) == 1 and parts[0].removesuffix("id") in _ENTITIES and parts[0].endswith("id"):
        return [parts[0].removesuffix("id"), "id"]
    return parts


def names_a_key(name: str) -> bool:
    """Such as `order_id` or `patient`, but not `patient_age`."""
    parts = words(name)
    if parts and (parts[-1] in _KEYS or parts[0] == "id"):
        return parts != ["key"]
    return bool(parts) and parts[0] in _ENTITIES and set(parts[1:]) <= _SUFFIXES
