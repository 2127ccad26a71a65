"""The dashboard as part of the platform."""

import html
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.controls.helpers import from_now
from tests.support.pages import Visitor, signed_in, text_of

LOGIN = "https://app.example.ch/login?from=webhooks"


def is_signed_in(visitor):
    return visitor.get("/profil/konto", allow_redirects=False, expect=None).status_code == 200


def test_the_link_lands_on_its_page_with_a_name_a_language_and_a_way_back(service, customer, endpoint):
    back = 'https://app.example.ch/profil?tab="x"&y=1'
    link = customer.sign_in_link(
        actor=" Zoë  <b>Müller ", language="fr", next=f"{endpoint.page}?status=failed", return_url=back
    )
    visitor, other = Visitor(service), Visitor(service)
    other.head(link)
    page = visitor.get(link)
    assert page.url == f"{service.url}{endpoint.page}?status=failed" and 'lang="fr-CH"' in page.text
    assert html.unescape(re.search(r'href="([^"]+)">Retour à ratum', page.text)[1]) == back
    assert "Zoë &lt;b&gt;Müller" in page.text and customer.audit()[-1]["actor"] == "Zoë <b>Müller"
    assert visitor.get(link).url == page.url
    other.get(link, expect=410)


@pytest.mark.parametrize(
    "terms",
    [
        *({"next": path} for path in ("https://evil.test", "//evil.test", "/\\evil.test", "profil", "/a/../../x", "")),
        *({"return_url": url} for url in ("javascript:alert(1)", "/profil", "https://", "https://a b", "https://[")),
        *({"actor": name} for name in ("", " ", "a\x00", "a" * 300)),
        {"language": "es"},
        {"read_only": "yes"},
    ],
    ids=repr,
)
def test_a_bad_term_is_refused_by_its_name(service, customer, terms):
    errors = service.platform.post(f"{customer.path}/sign-in-link", json=terms, expect=422).json()["errors"]
    assert [error["field"] for error in errors] == list(terms)


def test_the_language_belongs_to_the_sign_in(service, customer):
    anna, bruno = signed_in(customer), signed_in(customer, language="it")
    anna.submit("/profil/konto", "/sprache", language="de")
    assert [re.search(r'lang="(\w+)', one.get("/profil").text)[1] for one in (anna, bruno, signed_in(customer))] == [
        *("de", "it", "en")
    ]
    assert service.platform.get(customer.path).json()["language"] == "en"


def test_a_read_only_sign_in_is_offered_nothing_that_it_may_not_do(service, customer, receiver):
    disabled, paused = customer.endpoint(receiver.hook(404).url), customer.endpoint(receiver.hook().url)
    paused.patch(paused_until=from_now(hours=1))
    customer.publish(3), disabled.settled(3), paused.post("replay", since="2020-01-01")
    visitor, seen, unseen = signed_in(customer, read_only=True), set(), {"/profil/webhooks", f"{paused.page}/secret"}
    while unseen:
        seen.add(path := unseen.pop())
        page = visitor.get(path).text
        assert len(re.findall(r"<button(?![^>]*(data-copy|name=\"language\"))", page)) == 1 + page.count(
            'role="search"'
        ), path
        unseen |= {html.unescape(link) for link in re.findall(r'href="(/profil[^"#?.]*)["#?]', page)} - seen
    assert len(seen) > 15 and "Read-only" in page


def test_sign_ins_are_ended_for_one_person_or_for_all(service, customer):
    anna, bruno, stranger = (
        signed_in(customer, actor="anna"),
        signed_in(customer, actor="bruno"),
        signed_in(service.customer(), actor="anna"),
    )
    unused = customer.sign_in_link(actor="anna")
    service.platform.delete(f"{customer.path}/sessions?actor=", expect=422)
    service.platform.delete(f"{customer.path}/sessions?actor=anna", expect=204)
    assert list(map(is_signed_in, (anna, bruno, stranger))) == [False, True, True]
    Visitor(service).get(unused, expect=410)
    service.platform.delete(f"{customer.path}/sessions", expect=204)
    assert list(map(is_signed_in, (bruno, stranger))) == [False, True]


def test_a_signed_out_visitor_goes_through_the_platforms_login_and_back(make_local, hook):
    service = make_local(platform_login_url=LOGIN)
    customer, visitor = service.customer(), Visitor(service)
    wanted = f"{customer.endpoint(hook.url).page}?status=failed"
    login = visitor.get(wanted, allow_redirects=False, expect=302).headers["Location"]
    assert login.startswith(f"{LOGIN}&") and parse_qs(urlsplit(login).query)["next"] == [wanted]
    assert Visitor(service).get(customer.sign_in_link(next=wanted)).url == service.url + wanted
    assert visitor.get(customer.sign_in_link()).url == service.url + wanted
    signed_out = visitor.submit(wanted, "/abmelden")
    assert "You are signed out" in text_of(signed_out) and "Sign in through ratum" in text_of(signed_out)
