import pytest
import trustme


@pytest.fixture
def trusted_ca(monkeypatch, tmp_path):
    """A certificate authority that the gateway trusts for API connections."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return authority
