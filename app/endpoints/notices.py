"""The mails to an endpoint's owner."""

from app.core.i18n import Text
from app.core.runtime import current_settings
from app.endpoints.models import Endpoint
from app.mail import outbox
from app.outbound.explanations import explain

_DISABLED = (
    Text("Webhook endpoint disabled: %(name)s"),
    Text(
        "Hello\n\nWe disabled your webhook endpoint after three failed deliveries in a row:\n\n%(url)s\n\n"
        "The cause: %(cause)s\nWhat to do: %(remedy)s\n\n"
        "Nothing is lost. We keep what failed, and every new event of the next 30 days. "
        "One click on this page re-enables the endpoint and sends them:\n\n%(link)s\n"
    ),
)
_WARNING = (
    Text("Webhook endpoint is failing: %(name)s"),
    Text(
        "Hello\n\nFor an hour, your webhook endpoint has had nothing but errors:\n\n%(url)s\n\n"
        "The cause: %(cause)s\nWhat to do: %(remedy)s\n\n"
        "The endpoint is still enabled, and we retry where that can help. "
        "After three failed deliveries in a row we will disable it. Every attempt is on this page:\n\n%(link)s\n"
    ),
)


def mail_disabled(endpoint: Endpoint) -> None:
    _mail(endpoint, *_DISABLED)


def mail_warning(endpoint: Endpoint) -> None:
    _mail(endpoint, *_WARNING)


def _mail(endpoint: Endpoint, subject: Text, body: Text) -> None:
    assert endpoint.failure_code, "only a failed attempt leads here"
    # Customers put tokens into queries, and a redirect repeats them.
    location = (endpoint.failure_location or "").partition("?")[0]
    account, explanation = endpoint.account, explain(endpoint.failure_code, endpoint.failure_status, location)
    filled = body.fill(
        url=endpoint.target.url_without_query,
        link=f"{current_settings().base_url}/profil/webhooks/{endpoint.id}",
        **explanation._asdict(),
    )
    outbox.queue(
        account.pk,
        account.email,
        subject.fill(name=endpoint.name).render(account.language),
        filled.render(account.language),
    )
