"""Verifies a JWT's signature against the issuer's keys, and returns its claims."""

from contextlib import suppress

from joserfc import jws
from joserfc.errors import BadSignatureError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet

from gateway.auth.caller import InvalidTokenError
from gateway.auth.claims import Claims, create_not_access_token_error
from gateway.auth.issuer_client import IssuerError
from gateway.auth.jwks import JwksCache
from gateway.common import jsontext

# No HS256: with it, anyone could sign with the public key as the secret.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_ALGORITHMS += ["Ed25519", "EdDSA"]
JWS_REGISTRY = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
JWS_REGISTRY.max_header_length = 8192  # Some issuers put a certificate chain there.
_ACCESS_TOKEN_HEADER_TYPES = {"jwt", "at+jwt", "application/at+jwt"}


def is_jwt(token: str) -> bool:
    """Return whether `token` is a JWS with an accepted algorithm. Treat any other token as opaque."""
    try:
        return jws.extract_compact(token.encode(), registry=JWS_REGISTRY).protected["alg"] in _ALGORITHMS
    except Exception:  # noqa: BLE001  See `_verify_with_key_set`.
        return False


async def verify_jwt(token: str, keys: JwksCache) -> Claims:
    initial_key_set = keys.key_set
    try:
        return _verify_with_key_set(token, initial_key_set)
    except InvalidTokenError as error:
        if error.reason not in ("unknown_key", "bad_signature"):
            raise
        fetch_succeeded = await keys.refresh_for_token()
        # Verifying again with the same key set would double the CPU cost of a forged token.
        if keys.key_set is not initial_key_set:
            return _verify_with_key_set(token, keys.key_set)
        # The key may be new, and a 401 would sign the user out because of an issuer outage.
        if error.reason == "unknown_key" and not fetch_succeeded:
            raise IssuerError("the signing keys could not be fetched") from None
        raise


def _verify_with_key_set(token: str, key_set: KeySet | None) -> Claims:
    try:
        signature = _verify_signature(token, key_set or KeySet([]))
        claims = jsontext.decode(jsontext.VALUE_DECODER, signature.payload)
    except InvalidKeyIdError:
        raise InvalidTokenError("unknown_key", "The issuer does not publish the token's key.") from None
    except BadSignatureError:
        raise InvalidTokenError("bad_signature", "The token's signature is wrong.") from None
    except Exception:  # noqa: BLE001  On malformed headers, joserfc raises TypeError, UnicodeError and more.
        raise InvalidTokenError("malformed", "The token is not a JWT with an accepted algorithm.") from None
    if str(signature.protected.get("typ", "jwt")).lower() not in _ACCESS_TOKEN_HEADER_TYPES:
        raise create_not_access_token_error()
    if not isinstance(claims, dict) or "iss" not in claims or "exp" not in claims:
        raise InvalidTokenError("malformed", "The token lacks iss or exp.")
    return claims


def _verify_signature(token: str, key_set: KeySet) -> jws.CompactSignature:
    signature = jws.extract_compact(token.encode(), registry=JWS_REGISTRY)
    if "kid" in signature.protected:
        if not jws.validate_compact(signature, key_set, registry=JWS_REGISTRY):
            raise BadSignatureError
        return signature
    JWS_REGISTRY.get_alg(
        signature.protected["alg"]
    )  # Raises, so that a refused algorithm causes no key fetch.
    for key in key_set:
        with suppress(JoseError):  # The key type may not match `alg`.
            if jws.validate_compact(signature, key, registry=JWS_REGISTRY):
                return signature
    raise InvalidKeyIdError
