from tests.support.pages import Visitor, at_console, signed_in, text_of


def test_a_link_works_once_and_for_five_minutes(service):
    link, late = (service.run("console-link", "olga").stdout.strip() for _ in range(2))
    visitor = Visitor(service)
    Visitor(service).head(link)
    assert "olga · Support" in text_of(visitor.get(link)) and visitor.get(link).url.endswith("/console")
    Visitor(service).get(link, expect=410)
    service.clock.advance(minutes=6)
    Visitor(service).get(late, expect=410)
    visitor.get("/console")
    service.clock.advance(hours=12)
    visitor.get("/console", expect=403)


def test_no_link_stands_in_for_another(service, customer):
    theirs, ours = (link.partition("=")[2] for link in (customer.sign_in_link(), service.console_link()))
    Visitor(service).get(f"/console/link?token={theirs}", expect=410)
    Visitor(service).get(f"/anmelden/link?token={ours}", expect=410)


def test_signing_out_and_revoking_end_every_copy_and_no_other_sign_in(service, customer):
    olga, copy, otto, unused = (
        at_console(service),
        Visitor(service),
        at_console(service, actor="otto"),
        service.console_link(actor="otto"),
    )
    olga.get(customer.sign_in_link()), olga.get("/console")
    copy.cookies = olga.cookies.copy()
    olga.submit("/console", "/console/sign-out")
    copy.get("/console", expect=403), otto.get("/console")
    assert customer.email in olga.get("/profil/webhooks").text
    service.platform.delete("/platform/console-sessions?actor=otto", expect=204)
    otto.get("/console", expect=403), Visitor(service).get(unused, expect=410)


def test_two_tabs_show_two_accounts_and_each_customer_sees_that_support_has_looked(service, customer, endpoint):
    other, support = service.customer(), at_console(service, "support")
    for _ in range(2):
        assert endpoint.id in support.get(f"/console/accounts/{customer.id}").text
        assert endpoint.id not in support.get(f"/console/accounts/{other.id}").text
    support.get(f"/console/accounts/{other.id}{endpoint.page}", expect=404)
    assert [(one["actor"], one["via"]) for one in customer.audit("account.viewed")] == [("olga", "console")]
    assert "Account viewed by support" in text_of(signed_in(customer).get("/profil/protokoll"))
