"""What requests may hold. Bodies are closed and strictly typed."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from app.accounts import scopes
from app.accounts.models import KeyMode
from app.core.i18n import Text
from app.core.validation import Closed, Unusable
from app.endpoints import LONGEST_OVERLAP_SECONDS
from app.engine.models import Status
from app.events.incoming import IncomingEvent, Timestamp
from app.history.log import PAGE_SIZE

MOST_EVENTS_PER_BATCH = 1000

Since = Annotated[str | None, Field(description="From this time on: ISO 8601, a date, or Unix time.")]
Until = Annotated[str | None, Field(description="Up to and including this time: ISO 8601, a date, or Unix time.")]
Limit = Annotated[int, Field(ge=1, le=PAGE_SIZE)]


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


def _scope(name: str) -> str:
    if problem := scopes.problem_with(name):
        raise Unusable(problem)
    return name


class ById(BaseModel):
    id: str


class DeliveryPath(ById):
    delivery_id: str


class SubjectPath(ById):
    subject: str


class SubjectQuery(BaseModel):
    field: str | None = Field(None, description="Which field it is the value of, where several have the same.")


class KeyPath(ById):
    key_id: str


class Rotation(Closed):
    overlap_seconds: int | None = Field(
        None, ge=0, le=LONGEST_OVERLAP_SECONDS, description="For this long, both secrets sign."
    )


class TestEvent(Closed):
    type: str | None = Field(None, description="Send a sample of this event type instead of a ping.")


class Resend(Closed):
    as_new_event: bool | None = Field(None, description="Give it a new id, and the old one in `redelivery_of`.")


class Recover(Closed):
    since: Since = None
    until: Until = None
    dry_run: bool | None = Field(None, description="Only count.")


class Replay(Closed):
    model_config = _example(since="2027-01-04", dry_run=True)

    since: str = Field(description="Events that happened from this time on: ISO 8601, a date, or Unix time.")
    until: Until = None
    types: list[str] | None = Field(None, max_length=1000, description="Names or patterns. Else all that it gets.")
    dry_run: bool | None = Field(None, description="Only count.")


class Sample(Closed):
    type: str


class Nothing(Closed):
    pass


class DeliveryQuery(BaseModel):
    status: Status | None = None
    event_type: str | None = None
    subject: str | None = Field(None, description="The id of what the events are about.")
    since: Since = None
    until: Until = None
    unresolved: bool = Field(False, description="List the dead letters, of any age.")
    cursor: str | None = Field(None, description="The `next_cursor` of the page before.")
    limit: Limit = PAGE_SIZE


class FeedQuery(BaseModel):
    cursor: str | None = Field(None, description="The `next_cursor` of the page before, or `now` to skip the past.")
    detailed: bool = Field(False, description="Give each event's id, type and time beside its body.")
    since: Since = None
    limit: Limit = PAGE_SIZE


class NewKey(Closed):
    model_config = _example(name="Shop", mode="live", scopes=["webhooks:manage"])

    name: str
    mode: KeyMode
    scopes: list[Annotated[str, AfterValidator(_scope)]] = Field(min_length=1, max_length=20)
    token_sha256: str | None = Field(
        None,
        max_length=64,
        pattern=r"^[0-9a-fA-F]{64}$",
        description="With `prefix`: registers a key that the platform issued.",
    )
    prefix: str | None = Field(
        None, max_length=32, pattern=r"^[!-~]{1,32}$", description="The start of that key, for display."
    )
    expires_at: Timestamp | None = None

    @model_validator(mode="after")
    def _hash_and_prefix_come_together(self) -> Self:
        if (self.token_sha256 is None) != (self.prefix is None):
            missing = ".prefix" if self.prefix is None else ".token_sha256"
            raise Unusable(Text("Give token_sha256 and prefix together."), missing)
        return self


class EventBatch(Closed):
    events: list[IncomingEvent] = Field(min_length=1, max_length=MOST_EVENTS_PER_BATCH)
