"""From exceptions to error codes, by type, errno and certificate verify code; never by message text."""

import errno
import http.client
import ssl
from collections.abc import Iterator

from app.outbound.outcome import AttemptFailed, Code, OwnFault

_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS}

# OpenSSL's X509_V_ERR_* numbers.
_VERIFY_CODES = {
    2: Code.TLS_INCOMPLETE_CHAIN,
    9: Code.TLS_NOT_YET_VALID,
    10: Code.TLS_EXPIRED,
    18: Code.TLS_SELF_SIGNED,
    20: Code.TLS_INCOMPLETE_CHAIN,
    21: Code.TLS_INCOMPLETE_CHAIN,
    62: Code.TLS_WRONG_NAME,
    64: Code.TLS_WRONG_NAME,
}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """requests and urllib3 wrap the real error, up to three deep."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def classify(error: Exception) -> Code:
    """Raises OwnFault for whatever the receiver cannot have caused."""
    for cause in _causes(error):
        match cause:
            case AttemptFailed():
                return cause.code
            case OwnFault():
                raise cause
            case ssl.SSLCertVerificationError():
                return _VERIFY_CODES.get(cause.verify_code, Code.TLS_UNTRUSTED)
            case ssl.SSLEOFError() | ssl.SSLZeroReturnError():
                return Code.CONNECTION_CLOSED
            case ssl.SSLError():
                return Code.TLS_HANDSHAKE
            case ConnectionRefusedError():
                return Code.CONNECTION_REFUSED
            case ConnectionError():
                return Code.CONNECTION_CLOSED
            case TimeoutError():
                return Code.CONNECT_TIMEOUT
            case http.client.HTTPException():
                return Code.INVALID_RESPONSE
            case OSError(errno=int(number)):
                if number in _OUT_OF_RESOURCES:
                    raise OwnFault(errno.errorcode[number])
                return Code.CONNECTION_FAILED
    raise OwnFault(type(error).__name__)
