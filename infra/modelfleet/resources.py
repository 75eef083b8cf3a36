"""The Pulumi resources: one component for each model, with the same children on every cloud.

Their types and names are part of users' state.
"""

import importlib
import importlib.util
import json
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Protocol

import pulumi
from pulumi import Output, ResourceOptions, dynamic

from modelfleet import clouds
from modelfleet.inventory.stack_config import StackConfig
from modelfleet.plan.result import ModelPlan
from modelfleet.plan.specs import DeploymentSpec, EndpointSpec, TrafficSpec
from modelfleet.props import inputs_of
from modelfleet.providers import (
    APPLYING,
    SIGN_IN,
    DeploymentProvider,
    EndpointProvider,
    TrafficProvider,
)
from modelfleet.summary import describe_deployment


class Foundation(Protocol):
    """The component in a cloud's `components.py`. Its constructor checks the settings and declares
    the first resource, so that the plugin starts while `modules` load. `complete` does the rest."""

    place: Output[str]
    names: Mapping[str, Output[str]]
    """Of what the lifecycles need, such as a bucket."""
    modules: Sequence[ModuleType]

    def complete(self) -> None: ...

    def attach(self, spec: DeploymentSpec, deployment: pulumi.CustomResource) -> None: ...


class Site:
    """What a stack's models on one cloud have in common."""

    def __init__(self, name: str, config: StackConfig, token: Output[str] | None) -> None:
        self.cloud = clouds.load(name)
        self.token = token
        self.protect = config.policy.protectEndpoints
        self.cloud.sign_in(settings := self.cloud.sign_in_settings(config.values))
        self.inputs: dict[str, Any] = {} if pulumi.runtime.is_dry_run() else {APPLYING: True}
        if settings:
            self.inputs[SIGN_IN] = Output.secret(json.dumps(settings))
        self.names: dict[str, Any] = {}
        self.foundation: Foundation | None = None
        self.ready: list[pulumi.Resource] = []
        if importlib.util.find_spec(module := f"{clouds.__name__}.{name}.components"):
            foundation = importlib.import_module(module).Foundation(config, token)
            self.foundation, self.ready = foundation, [foundation]

    def complete(self) -> None:
        if self.foundation:
            self.foundation.complete()
            if self.foundation.names:
                self.names = {"foundation": dict(self.foundation.names)}


def _options(
    parent: pulumi.Resource, after: list[pulumi.Resource], protect: bool = False
) -> ResourceOptions:
    return ResourceOptions(
        parent=parent, depends_on=after, additional_secret_outputs=["key", SIGN_IN], protect=protect
    )


class Endpoint(dynamic.Resource, module="modelfleet", name="Endpoint"):
    url: Output[str]
    key: Output[str]

    def __init__(self, spec: EndpointSpec, site: Site, parent: pulumi.Resource) -> None:
        place = site.foundation.place if site.foundation else None
        props = {**inputs_of(spec), **site.inputs, **site.names}
        props |= {"place": place, "url": None, "key": None}
        super().__init__(EndpointProvider(), spec.model, props, _options(parent, [], site.protect))


class Deployment(dynamic.Resource, module="modelfleet", name="Deployment"):
    """Named for its digest. So a new release is a new resource, and Pulumi, which deletes last,
    removes the old one only after Traffic has moved."""

    def __init__(
        self,
        spec: DeploymentSpec,
        endpoint: Endpoint,
        after: list[pulumi.Resource],
        site: Site,
        parent: pulumi.Resource,
    ) -> None:
        props = {**inputs_of(spec), **site.inputs, **site.names}
        props |= {"endpoint": endpoint.id, "hf_token": site.token}
        name = f"{spec.model}-{spec.name}"
        super().__init__(DeploymentProvider(), name, props, _options(parent, site.ready + after))
        if site.foundation:
            site.foundation.attach(spec, self)


class Traffic(dynamic.Resource, module="modelfleet", name="Traffic"):
    url: Output[str]

    def __init__(
        self,
        spec: TrafficSpec,
        endpoint: Endpoint,
        deployments: list[pulumi.Resource],
        site: Site,
        parent: pulumi.Resource,
    ) -> None:
        props = {**inputs_of(spec), **site.inputs, "endpoint": endpoint.id, "url": None}
        # Protected too: Pulumi deletes it first, which would leave an endpoint that answers no one.
        options = _options(parent, deployments, site.protect)
        super().__init__(TrafficProvider(), spec.model, props, options)


class Model(pulumi.ComponentResource):
    """It registers no outputs: it has none, and saying so costs a request for each model."""

    summary: dict[str, Any]
    """This model's entry in the stack output `endpoints`."""

    def __init__(self, plan: ModelPlan, site: Site) -> None:
        super().__init__("modelfleet:index:Model", plan.name)
        owner = {"project": pulumi.get_project(), "stack": pulumi.get_stack(), "model": plan.name}
        spec = EndpointSpec.model_validate({"cloud": plan.cloud, **owner, **plan.endpoint})
        endpoint = Endpoint(spec, site, self)
        deployments: list[pulumi.Resource] = []
        for slot in sorted(plan.deployments, key=lambda slot: -plan.traffic.slots[slot].traffic):
            # Where the first to arrive gets all traffic, that must be the one with most of it.
            after = deployments[:1] if site.cloud.routes_first_deployment else []
            deployments.append(Deployment(plan.deployments[slot], endpoint, after, site, self))
        traffic = Traffic(plan.traffic, endpoint, deployments, site, self)
        self.summary = {
            "cloud": plan.cloud,
            "url": traffic.url if site.cloud.url_follows_traffic else endpoint.url,
            **({"key": endpoint.key} if spec.auth == "key" else {}),
            "deployments": {
                slot: describe_deployment(
                    plan.traffic.slots[slot], deployment, deployment.scale.min
                )
                for slot, deployment in plan.deployments.items()
            },
        }
