"""Estimates the size of JSON text without decoding it. Decoding a megabyte of `[],` would take 30 ms."""


def estimate_value_count(json: bytes, limit: float) -> int:
    """Return a lower bound from the punctuation outside strings. Counting may stop above `limit`."""
    unescaped = json.replace(b"\\\\", b"").replace(b'\\"', b"")
    if (string_count := unescaped.count(b'"') // 2) > 2 * limit:  # At most half of them are keys.
        return (string_count + 1) // 2
    structural_bytes = b"".join(unescaped.split(b'"')[::2])
    return max(structural_bytes.count(b","), structural_bytes.count(b"[") + structural_bytes.count(b"{"))
