"""The ML SDK for one endpoint: its client, and writes that wait their turn."""

import functools
import logging
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from modelfleet.clouds.azure import repairs
from modelfleet.clouds.azure.account import PASSING_STATUSES, Account
from modelfleet.clouds.base import Target
from modelfleet.clouds.retries import retrying
from modelfleet.errors import FleetError

# Beyond a deployment's startup_timeout: for finding machines and building the image.
OPERATION_SECONDS = 3600
LONGEST_SECONDS = 4 * 3600
_DEPLOYMENT = "azureml-model-deployment"
_BUSY_SECONDS = 1800
_OUTAGE_SECONDS = 300
_HEARTBEAT_SECONDS = 60
_RETRIES = 60
_importing = threading.Lock()
_FINAL_STATES = ("Succeeded", "Failed", "Canceled")
_turns: dict[str, threading.RLock] = defaultdict(threading.RLock)


class SignIn:
    """The account of this process, which serves one stack."""

    account = Account()


def client(**scope: str) -> Any:
    # One at a time: the SDK's modules import each other in circles, which threads would trip over.
    with _importing:
        return _client(SignIn.account, tuple(scope.items()))


@functools.cache
def _client(account: Account, scope: tuple[tuple[str, str], ...]) -> Any:
    # The SDK leaves this for child processes, which cannot import it with an unknown cloud.
    if "azure.ai.ml" not in sys.modules:
        os.environ.pop("AZUREML_CURRENT_CLOUD", None)
    from azure.ai.ml import MLClient

    repairs.apply()
    # The SDK warns of its own experimental classes, and repeats the errors that it raises.
    logging.getLogger("azure").setLevel(logging.CRITICAL)
    logging.getLogger("azure.ai.ml").setLevel(logging.CRITICAL)
    place = account.place
    options: dict[str, Any] = {"cloud": place.name, "show_progress": False, **dict(scope)}
    # Its default of 30 seconds would be added to every move of traffic, rollbacks included.
    options["polling_interval"] = 5
    # By default it gives up on a poll after three 429s, and reports the operation as failed.
    options |= {"retry_total": _RETRIES, "retry_status": _RETRIES, "retry_backoff_max": 10}
    if place.sdk_metadata:
        options["cloud_metadata"] = place.sdk_metadata
    return MLClient(account.credential, enable_telemetry=False, **options)


def found(get: Callable[..., Any], *arguments: Any) -> Any:
    """What `get` returns, or None if that or anything above it does not exist."""
    from azure.core.exceptions import ResourceNotFoundError

    try:
        return retrying(_may_pass, _OUTAGE_SECONDS)(get, *arguments)
    except ResourceNotFoundError:
        return None


@contextmanager
def azure_errors() -> Iterator[None]:
    """Turns the SDK's errors into messages. It is a decorator too."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("azure."):
            raise
        raise FleetError(describe(error)) from None


def describe(error: BaseException) -> str:
    text = str(error).strip()
    if type(error).__name__ in ("ClientAuthenticationError", "CredentialUnavailableError"):
        text += "\nSign in with `az login`, or set the ARM_* variables of a service principal."
    return text[:1500]


@dataclass(frozen=True)
class Session:
    endpoint_id: str

    @property
    def workspace_id(self) -> str:
        return self.endpoint_id.rsplit("/", 2)[0]

    @property
    def name(self) -> str:
        return self.endpoint_id.rpartition("/")[2]

    @property
    def ml(self) -> Any:
        parts = self.endpoint_id.split("/")
        return client(
            subscription_id=parts[2], resource_group_name=parts[4], workspace_name=parts[8]
        )

    def endpoint(self) -> Any:
        return found(self.ml.online_endpoints.get, self.name)

    def deployment(self, name: str) -> Any:
        return found(self.ml.online_deployments.get, name, self.name)

    def settled(self, get: Callable[[], Any], seconds: float = OPERATION_SECONDS) -> Any:
        """The object once no operation runs on it. Its state can lag the operation's own."""
        deadline, pause = time.monotonic() + seconds, 0.2
        while (entity := get()) and entity.provisioning_state not in _FINAL_STATES:
            if time.monotonic() > deadline:
                raise FleetError(f"{entity.name} is still {entity.provisioning_state}; try later.")
            time.sleep(pause := min(pause * 2, 15))
        return entity

    def write(
        self,
        begin: Callable[[], Any],
        report: Callable[[str], None] = lambda message: None,
        seconds: float = OPERATION_SECONDS,
    ) -> None:
        """Run one operation to its end. Azure allows one at a time for each endpoint, so `begin`
        is called again while another runs, and must read afresh what it builds on."""
        with _turns[self.endpoint_id.lower()]:
            retrying(_is_busy, _BUSY_SECONDS)(
                lambda: _finish(retrying(_may_pass, _OUTAGE_SECONDS)(begin), report, seconds)
            )

    def change_endpoint(self, change: Callable[[Any], None]) -> None:
        """A write replaces the traffic maps, so it always starts from the live endpoint."""

        def begin() -> Any:
            if (endpoint := self.settled(self.endpoint)) is None:
                raise FleetError(f"the endpoint {self.name} is gone. Run `pulumi up --refresh`.")
            change(endpoint)
            return self.ml.online_endpoints.begin_create_or_update(endpoint)

        self.write(begin)

    def target(self, deployment: str | None) -> Target:
        if (live := self.endpoint()) is None:
            raise FleetError(f"the endpoint {self.name} is gone. Run `pulumi up --refresh`.")
        headers = {"Authorization": f"Bearer {self.scoring_key(live.auth_mode)}"}
        return Target(live.scoring_uri, headers | ({_DEPLOYMENT: deployment} if deployment else {}))

    def change_deployment(
        self, name: str, change: Callable[[Any], None], report: Callable[[str], None]
    ) -> None:
        """Every write carries a count, so it always starts from the live one."""

        def begin() -> Any:
            if (live := self.settled(lambda: self.deployment(name), LONGEST_SECONDS)) is None:
                raise FleetError(f"{name} is gone. Run up again.")
            change(live)
            return self.ml.online_deployments.begin_create_or_update(live)

        self.write(begin, report, LONGEST_SECONDS)

    def delete_deployment(self, name: str) -> None:
        def begin() -> Any:
            if self.settled(lambda: self.deployment(name), LONGEST_SECONDS):
                return self.ml.online_deployments.begin_delete(name, self.name)
            return None

        self.write(begin)

    def scoring_key(self, auth_mode: str) -> str:
        mode = auth_mode.lower().replace("_", "")
        if mode == "aadtoken":
            return SignIn.account.token(SignIn.account.place.scoring)
        keys = self.ml.online_endpoints.get_keys(self.name)
        return str(keys.primary_key if mode == "key" else keys.access_token)


def _finish(poller: Any, report: Callable[[str], None], seconds: float) -> None:
    if poller is None:
        return
    # result(timeout) returns an unfinished operation as if it were done.
    began = time.monotonic()
    while not poller.done():
        poller.wait(_HEARTBEAT_SECONDS)
        if (waited := time.monotonic() - began) > seconds:
            raise TimeoutError(f"Azure has not finished after {waited:.0f}s. Run up to wait on.")
        if not poller.done():
            report(f"Azure is still working ({waited / 60:.0f} min)")
    poller.result()


def _may_pass(error: BaseException) -> bool:
    return getattr(error, "status_code", None) in PASSING_STATUSES


def _is_busy(error: BaseException) -> bool:
    text = str(error).lower()
    return (
        getattr(error, "status_code", None) == 409
        or "operationcanceled" in text
        or ("endpoint" in text and "updating" in text)
    )
