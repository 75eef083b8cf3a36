"""Signing in to Azure as the same identity as the native provider.

Settings have that provider's names, and come from its stack configuration or else its variables.
One method is chosen, in that provider's order. There is no chain of attempts.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from modelfleet.clouds.calls import tls
from modelfleet.clouds.retries import retrying
from modelfleet.errors import FleetError

PASSING_STATUSES = (429, 500, 502, 503, 504)
VARIABLES = {
    "clientId": "ARM_CLIENT_ID",
    "tenantId": "ARM_TENANT_ID",
    "subscriptionId": "ARM_SUBSCRIPTION_ID",
    "clientSecret": "ARM_CLIENT_SECRET",
    "clientCertificatePath": "ARM_CLIENT_CERTIFICATE_PATH",
    "clientCertificatePassword": "ARM_CLIENT_CERTIFICATE_PASSWORD",
    "useOidc": "ARM_USE_OIDC",
    "oidcToken": "ARM_OIDC_TOKEN",
    "oidcTokenFilePath": "ARM_OIDC_TOKEN_FILE_PATH",
    "oidcRequestUrl": "ACTIONS_ID_TOKEN_REQUEST_URL",
    "oidcRequestToken": "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
    "useMsi": "ARM_USE_MSI",
    "useDefaultAzureCredential": "ARM_USE_DEFAULT_AZURE_CREDENTIAL",
    "environment": "ARM_ENVIRONMENT",
    "metadataHost": "ARM_METADATA_HOSTNAME",
    "disableInstanceDiscovery": "ARM_DISABLE_INSTANCE_DISCOVERY",
}
_MANAGEMENT_HOSTS = {
    "usgovernment": "management.usgovcloudapi.net",
    "china": "management.chinacloudapi.cn",
}


@dataclass(frozen=True)
class Place:
    """One of Azure's clouds, by its name in the ML SDK."""

    name: str = "AzureCloud"
    management: str = "https://management.azure.com/"
    login: str = "https://login.microsoftonline.com/"
    scoring: str = "https://ml.azure.com"
    sdk_metadata: Mapping[str, str] | None = None
    """For a cloud that the SDK may not know, and would otherwise look up before every call."""


def _place_of(cloud: Mapping[str, Any]) -> Place:
    name, suffix = cloud["name"], cloud["portal"].rstrip("/").split(".", 2)[2]
    management, login = cloud["resourceManager"], cloud["authentication"]["loginEndpoint"]
    # The SDK's own variable for this, and its own default.
    discovery = os.environ.get("REGISTRY_DISCOVERY_ENDPOINT_URL")
    metadata = {
        "azure_portal": cloud["portal"],
        "resource_manager": management,
        "active_directory": login,
        "aml_resource_id": f"https://ml.azure.{suffix}",
        "storage_endpoint": cloud["suffixes"]["storage"],
        "registry_discovery_endpoint": discovery
        or f"https://{name.lower()}west.api.ml.azure.{suffix}/",
    }
    return Place(name, management, login, metadata["aml_resource_id"], metadata)


@dataclass(frozen=True, eq=False)
class Account:
    configured: Mapping[str, str] = field(default_factory=dict, repr=False)

    def get(self, key: str) -> str:
        return self.configured.get(key) or os.environ.get(VARIABLES[key], "")

    def is_on(self, key: str) -> bool:
        return self.get(key).lower() == "true"

    @cached_property
    def place(self) -> Place:
        environment = self.get("environment").lower().removeprefix("azure").removesuffix("cloud")
        host = self.get("metadataHost") or _MANAGEMENT_HOSTS.get(environment)
        if not host:
            return Place()
        import httpx2

        url = f"https://{host}/metadata/endpoints?api-version=2022-09-01"
        try:
            cloud = httpx2.get(url, timeout=30).raise_for_status().json()
            return _place_of(cloud)
        except (httpx2.HTTPError, ValueError, LookupError) as error:
            raise FleetError(f"Azure's endpoints cannot be read from {host}: {error}") from None

    @cached_property
    def credential(self) -> Any:
        from azure import identity

        if self.is_on("useDefaultAzureCredential"):
            raise FleetError(
                "useDefaultAzureCredential could sign modelfleet in as someone other than the "
                "native provider. Use `az login`, a service principal, useOidc or useMsi."
            )
        if path := self.get("clientCertificatePath"):
            password = self.get("clientCertificatePassword") or None
            try:
                return self._principal(identity.CertificateCredential, path, password=password)
            except (OSError, ValueError) as error:
                raise FleetError(f"the certificate {path} cannot be used: {error}") from None
        if secret := self.get("clientSecret"):
            return self._principal(identity.ClientSecretCredential, secret)
        if self.is_on("useOidc"):
            return self._principal(identity.ClientAssertionCredential, self.oidc_token)
        if self.is_on("useMsi"):
            return identity.ManagedIdentityCredential(client_id=self.get("clientId") or None)
        return identity.AzureCliCredential(subscription=self.get("subscriptionId") or None)

    def _principal(self, kind: Any, proof: Any, **options: Any) -> Any:
        for key in ("tenantId", "clientId"):
            if not self.get(key):
                raise FleetError(
                    f"to sign in to Azure, set azure-native:{key} or {VARIABLES[key]}."
                )
        return kind(
            self.get("tenantId"),
            self.get("clientId"),
            proof,
            authority=self.place.login,
            disable_instance_discovery=self.is_on("disableInstanceDiscovery"),
            **options,
        )

    def oidc_token(self) -> str:
        """Asked for at each sign-in, since a deployment outlasts any one such token."""
        if token := self.get("oidcToken"):
            return token
        if path := self.get("oidcTokenFilePath"):
            return Path(path).read_text().strip()
        if not (self.get("oidcRequestUrl") and self.get("oidcRequestToken")):
            raise FleetError(
                "useOidc needs a token: set ARM_OIDC_TOKEN or ARM_OIDC_TOKEN_FILE_PATH, or in "
                "GitHub Actions grant `id-token: write`."
            )
        import httpx2

        url = httpx2.URL(self.get("oidcRequestUrl"))
        reply = httpx2.get(
            url.copy_set_param("audience", "api://AzureADTokenExchange"),
            headers={"Authorization": f"Bearer {self.get('oidcRequestToken')}"},
            timeout=30,
        )
        return str(reply.raise_for_status().json()["value"])

    def token(self, audience: str) -> str:
        return str(self.credential.get_token(f"{audience.rstrip('/')}/.default").token)

    def arm_get(self, resource_id: str, api_version: str, **query: str) -> dict[str, Any] | None:
        """For what the ML SDK has no class for. None if the resource does not exist."""
        import httpx2

        def get() -> httpx2.Response:
            reply = httpx2.get(
                self.place.management.rstrip("/") + resource_id,
                params={"api-version": api_version, **query},
                headers={"Authorization": f"Bearer {self.token(self.place.management)}"},
                timeout=60,
                verify=tls(),
            )
            return reply.raise_for_status() if reply.status_code in PASSING_STATUSES else reply

        try:
            reply = retrying(lambda error: isinstance(error, httpx2.HTTPError), 60)(get)
        except httpx2.HTTPError as error:
            raise FleetError(f"Azure gave no answer for {resource_id}: {error}") from None
        if reply.status_code == 404:
            return None
        if not reply.is_success:
            raise FleetError(f"Azure answered {reply.status_code} for {resource_id}: {reply.text}")
        return dict(reply.json())
