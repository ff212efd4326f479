"""What all kinds share: naming, metadata, conditions and the means to describe a CRD."""

from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field

GROUP = "infrastructure.cluster.x-k8s.io"
API_VERSION = f"{GROUP}/v1beta1"

Json = dict[str, Any]
Key = tuple[str, str]  # namespace and name
Name = Annotated[str, Field(min_length=1, max_length=253)]
Port = Annotated[int, Field(ge=1, le=65535)]

_ACRONYMS = {"id": "ID", "ip": "IP", "url": "URL", "ipv4": "IPv4", "ipv6": "IPv6", "ssh": "SSH", "gb": "GB"}


def go_name(field: str) -> str:
    """`provider_id` becomes `providerID`, as Go spells it."""
    first, *rest = field.split("_")
    return first + "".join(_ACRONYMS.get(word, word.capitalize()) for word in rest)


class Model(BaseModel):
    """Docstrings, also those under fields, become the descriptions in the CRD."""

    model_config = ConfigDict(
        alias_generator=go_name,
        validate_by_name=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def rule(expression: str, message: str) -> Json:
    return {"rule": expression, "message": message}


def immutable(*fields: str) -> list[Json]:
    """Rules for the parent of `fields`: on a field itself, removing and re-adding it would pass."""
    # Not with optionals, whose cost the API server cannot estimate.
    same = "has(self.{0}) ? has(oldSelf.{0}) && self.{0} == oldSelf.{0} : !has(oldSelf.{0})"
    return [rule(same.format(name), f"{name} is immutable") for name in fields]


def rules(*checks: Json) -> ConfigDict:
    """The `model_config` of a model with CEL rules."""
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": list(checks)})


def is_range(value: str) -> str:
    """A CEL test that `value` is a CIDR range with no host bits set."""
    # Not with ==, whose cost Kubernetes 1.31 takes to be boundless for ranges.
    return f"isCIDR({value}) && cidr({value}) in [cidr({value}).masked()]"


def keyed_by(*keys: str) -> Json:
    """The `json_schema_extra` of a list whose items are unique by `keys`."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)}


Cidr = Annotated[
    str,
    Field(
        max_length=18,
        json_schema_extra={
            "x-kubernetes-validations": [
                rule(
                    f"{is_range('self')} && cidr(self).ip().family() == 4",
                    "must be an IPv4 range with no host bits set, such as 10.0.0.0/16",
                )
            ]
        },
    ),
]


class OwnerReference(Model):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class Metadata(Model):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: list[str] = Field(default_factory=list)
    owner_references: list[OwnerReference] = Field(default_factory=list)


class TemplateMetadata(Model):
    """Labels and annotations for the objects made from this template."""

    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


Spec = TypeVar("Spec", bound=Model)


class TemplateBody(Model, Generic[Spec]):
    metadata: TemplateMetadata | None = None
    spec: Spec


class TemplateSpec(Model, Generic[Spec]):
    template: TemplateBody[Spec]
    """The object to make."""


class Condition(Model):
    """One aspect of an object's state."""

    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None
    observed_generation: int | None = None


class Status(Model):
    """What the controller last observed. It can be lost without harm."""

    conditions: list[Condition] = Field(default_factory=list, json_schema_extra=keyed_by("type"))
    """Ready sums up the others. A False condition names the obstacle and the next step."""

    def condition(self, type: str) -> Condition | None:
        return next((c for c in self.conditions if c.type == type), None)

    def holds(self, type: str) -> bool:
        return any(c.type == type and c.status == "True" for c in self.conditions)


class Initialization(Model):
    """What Cluster API waits for."""

    provisioned: bool | None = None
    """True once the infrastructure has been built. It stays true."""


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    path: str
    type: str = "string"
    wide: bool = False


CLUSTER_COLUMN = Column("Cluster", r".metadata.labels.cluster\.x-k8s\.io/cluster-name")
READY_COLUMNS = (
    Column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
    Column("Reason", '.status.conditions[?(@.type=="Ready")].reason'),
    Column("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
)


class Resource(Model):
    """A Kubernetes object. The class's name is its kind."""

    api_version: ClassVar[str] = API_VERSION
    namespaced: ClassVar[bool] = True
    short_name: ClassVar[str] = ""
    columns: ClassVar[tuple[Column, ...]] = ()
    crd_labels: ClassVar[dict[str, str]] = {}

    metadata: Metadata = Field(default_factory=Metadata)

    @classmethod
    def plural(cls) -> str:
        return cls.__name__.lower() + "s"

    @classmethod
    def crd_name(cls) -> str:
        return f"{cls.plural()}.{cls.api_version.partition('/')[0]}"

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def key(self) -> Key:
        return self.metadata.namespace, self.metadata.name

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    def owner(self, kind: str) -> str | None:
        """The name of the owner of that kind."""
        return next((ref.name for ref in self.metadata.owner_references if ref.kind == kind), None)

    def flag(self, annotation: str) -> bool:
        return self.metadata.annotations.get(annotation, "").strip().lower() == "true"

    def secret_names(self) -> set[str]:
        """The Secrets that must outlive this object."""
        return set()


class Managed(Resource):
    """An object of ours that has a reconciler."""

    status: Status = Field(default_factory=Status)
