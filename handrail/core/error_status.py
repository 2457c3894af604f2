"""Maps each error class to its HTTP status and CLI exit code."""

from typing import NamedTuple

from handrail.core import errors


class ErrorStatus(NamedTuple):
    http: int
    exit_code: int = 2


_CLASSES_BY_STATUS: dict[ErrorStatus, list[type]] = {
    ErrorStatus(400): [errors.Malformed],
    ErrorStatus(401): [errors.NotAuthenticated],
    ErrorStatus(403): [errors.NotAllowed],
    ErrorStatus(404): [errors.NotFound],
    ErrorStatus(409): [errors.WrongState, errors.RunConflict, errors.RequestClosed, errors.RequestChanged],
    ErrorStatus(409, exit_code=1): [errors.RunFailed, errors.RunCancelled],
    ErrorStatus(410): [errors.LinkExpired],
    ErrorStatus(413): [errors.TooLarge],
    ErrorStatus(422): [errors.InvalidInput, errors.DefinitionError],
    ErrorStatus(429): [errors.Busy],
    ErrorStatus(500): [errors.HandrailError],
    ErrorStatus(503): [errors.DatabaseUnavailable, errors.SchemaMismatch],
}


def get_error_status(error: errors.HandrailError) -> ErrorStatus:
    return next(status for cls in type(error).__mro__ for status, group in _CLASSES_BY_STATUS.items() if cls in group)
