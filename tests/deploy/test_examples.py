"""The files in deploy/ are consistent with the gateway's config and timeouts."""

import re

import yaml
from typer.testing import CliRunner

from gateway.cli import app
from gateway.config.load import load_snapshot
from gateway.runtime.lifecycle import get_max_call_seconds
from gateway.telemetry import tracing, writer
from tests.harness import ROOT

KUBERNETES = ROOT / "deploy/kubernetes"
POD = yaml.safe_load((KUBERNETES / "deployment.yaml").read_text())["spec"]["template"]["spec"]
COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]


def get_max_shutdown_seconds(snapshot):
    flush_seconds = tracing.FLUSH_SECONDS + writer.CLOSE_SECONDS
    return snapshot.config.drain_seconds + get_max_call_seconds(snapshot) + flush_seconds


def test_kustomizations_policy_can_be_checked_without_its_secrets():
    result = CliRunner().invoke(app, ["check", "--policy-only", "--config", f"{KUBERNETES}/gateway.yaml"])
    assert result.exit_code == 0, result.output


def test_each_container_stops_after_its_callers(tmp_path):
    (tmp_path / "GATEWAY_STATE").write_text("redis://127.0.0.1")
    (tmp_path / "GATEWAY_ADMIN_TOKEN").write_text("x" * 32)
    text = (KUBERNETES / "gateway.yaml").read_text().replace("/run/secrets/gateway", str(tmp_path))
    (tmp_path / "gateway.yaml").write_text(text.replace(": ../..", f": {ROOT}"))
    (tmp_path / "policy.yaml").write_text((KUBERNETES / "policy.yaml").read_text())
    snapshot = load_snapshot(tmp_path / "gateway.yaml")
    config = snapshot.config
    pre_stop_seconds = {
        container["name"]: container["lifecycle"]["preStop"]["sleep"]["seconds"]
        for container in POD["containers"]
        if "lifecycle" in container
    }

    assert (
        pre_stop_seconds["proxy"]
        < config.drain_seconds
        <= pre_stop_seconds["api"] - config.upstream.timeout_seconds
    )
    assert POD["terminationGracePeriodSeconds"] > get_max_shutdown_seconds(snapshot)


def test_compose_and_systemd_grace_periods_exceed_the_max_shutdown_time():
    unit = (ROOT / "deploy/signalraven-gateway.service").read_text()
    compose_seconds = int(COMPOSE["gateway"]["stop_grace_period"].removesuffix("s"))
    assert min(compose_seconds, int(re.search(r"TimeoutStopSec=(\d+)", unit)[1])) > get_max_shutdown_seconds(
        load_snapshot(ROOT / "config/gateway.yaml")
    )


def test_image_or_compose_passes_every_variable_of_the_shipped_config():
    config_variables = set(re.findall(r"\$\{(GATEWAY_\w+)", (ROOT / "config/gateway.yaml").read_text()))
    image_variables = set(re.findall(r"(GATEWAY_\w+)=", (ROOT / "Dockerfile").read_text()))
    assert config_variables - image_variables - COMPOSE["gateway"]["environment"].keys() == set()


def test_caddy_images_have_the_fix_that_guard_keepalive_needs():
    (container,) = (container for container in POD["containers"] if container["name"] == "proxy")
    for image in (container["image"], COMPOSE["proxy"]["image"]):
        version = re.fullmatch(r"caddy:(\d+)\.(\d+)\.(\d+)-alpine", image).groups()
        assert tuple(map(int, version)) >= (2, 11, 5)


def test_compose_keeps_the_sqlite_file_on_a_named_volume():
    (directory,) = re.findall(r"GATEWAY_STATE=(\S+)/", (ROOT / "Dockerfile").read_text())
    volumes = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["volumes"]
    assert any(f"{name}:{directory}" in COMPOSE["gateway"]["volumes"] for name in volumes)


def test_shipped_config_has_an_admin_listener_only_if_its_variable_is_set(monkeypatch):
    assert load_snapshot(ROOT / "config/gateway.yaml").config.admin is None
    monkeypatch.setenv("GATEWAY_ADMIN_LISTEN", "127.0.0.1:9090")
    admin = load_snapshot(ROOT / "config/gateway.yaml").config.admin
    assert (admin.listen.port, admin.has_console) == (9090, False)


def test_shipped_config_serves_the_console_on_loopback_given_only_a_token(monkeypatch):
    monkeypatch.setenv("GATEWAY_ADMIN_TOKEN", "an-admin-token-for-tests")
    admin = load_snapshot(ROOT / "config/gateway.yaml").config.admin
    assert (admin.listen, admin.has_console) == (("127.0.0.1", 9090), True)
