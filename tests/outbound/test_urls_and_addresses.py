"""URLs and addresses as values. Nothing here opens a socket."""

import ipaddress
from contextlib import suppress

import pytest
import urllib3
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.errors import UrlRejected
from app.core.settings import load_settings
from app.outbound import addresses, urls

REFUSED_NETWORKS = [
    ipaddress.ip_network(network)
    for network in """
        0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.88.99.0/24
        192.168.0.0/16 198.18.0.0/15 192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 224.0.0.0/4 240.0.0.0/4
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20
    """.split()  # noqa: SIM905
]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (" \u00a0HTTPS://Hooks.Example.COM/Path\r\n", "https://hooks.example.com/Path"),
        ("https://grüsse.example/ü?x=ä", "https://xn--grsse-lva.example/%C3%BC?x=%C3%A4"),
        ("https://gru\u0308sse.example", "https://xn--grsse-lva.example/"),
        ("https://straße.example", "https://xn--strae-oqa.example/"),
        ("https://a.example:8443/h?b=%2F&a=1&b=2#top", "https://a.example:8443/h?b=%2F&a=1&b=2"),
        ("https://a.example:443?x=1", "https://a.example/?x=1"),
        ("https://my_app.example./a b/100%", "https://my_app.example/a%20b/100%25"),
        ("https://[2606:4700:0:0::1111]:8443", "https://[2606:4700::1111]:8443/"),
    ],
)
def test_a_url_is_accepted_as_people_paste_it(typed, stored):
    assert urls.parse(typed).url == stored


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "must start with https://"),
        ("example.com/hook", "must start with https://"),
        ("http://example.com", "Only https://"),
        ("https://user:pw@example.com", "user name or password"),
        ("https://example.com:99999", "port"),
        ("https://example.com:0", "port"),
        ("https://example.com:４４３", "port"),
        (f"https://{'a' * 64}.example", "63 characters"),
        (f"https://{'abcdefg.' * 32}example", "253 characters"),
        ("https://example.com/" + "a" * 2048, "2,048"),
        ("https://example.com/" + "ü" * 400, "2,048"),
        ("https://a.example\\@b.example", "backslash"),
        ("https://exam\tple.com", "tab"),
        ("https://example.com/\0", "invisible"),
        ("https:///path", "no usable host"),
        ("https://a..example", "not valid"),
        ("https://a b.example", "not valid"),
        ("https://a.example／.b.example", "not valid"),
        ("https://%31%32%37.0.0.1", "not valid"),
        ("https://1.2.3.4.5", "not valid"),
        ("https://[fe80::1%eth0]", "not valid"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_url_is_rejected_with_its_cause(typed, cause):
    with pytest.raises(UrlRejected) as rejected:
        urls.parse(typed)
    assert cause in rejected.value.detail.render("en")


@pytest.mark.parametrize(
    "host",
    """2130706433 0x7f.1 127.1 0177.0.0.1 0X7F000001 １２７。0。0。1 127.0.0.1. 0 [::] [::1] [::ffff:7f00:1]
    [::ffff:8.8.8.8] [::7f00:1] [fe80::1] [fc00::1] [fec0::1] [64:ff9b::7f00:1] [2002:7f00:1::]""".split(),  # noqa: SIM905
)
def test_every_spelling_of_an_internal_address_is_refused(host):
    assert not addresses.is_public(urls.parse(f"https://{host}/").host)


@pytest.mark.parametrize("network", REFUSED_NETWORKS, ids=str)
def test_each_refused_network_ends_exactly_at_its_edges(network):
    kind = type(network.network_address)
    for number in (int(network[0]) - 1, int(network[0]), int(network[-1]), int(network[-1]) + 1):
        with suppress(ipaddress.AddressValueError):
            address = kind(number)
            assert addresses.is_public(str(address)) is not any(address in other for other in REFUSED_NETWORKS)


@given(st.sampled_from(REFUSED_NETWORKS).flatmap(lambda network: st.ip_addresses(network=network)) | st.ip_addresses())
@settings(max_examples=500)
def test_an_address_is_public_exactly_outside_the_table(address):
    assert addresses.is_public(str(address)) is not any(address in network for network in REFUSED_NETWORKS)


def test_allowed_destinations_open_only_what_they_name():
    allowed = load_settings(allowed_destinations="10.1.0.0/16, 127.0.0.1:8443,[::1]:8443").allowed_destinations
    cases = [("10.1.2.3", 1), ("127.0.0.1", 8443), ("::1", 8443), ("10.2.0.1", 1), ("127.0.0.1", 6379), ("::1", 1)]
    assert [addresses.is_permitted(*case, allowed) for case in cases] == [True] * 3 + [False] * 3


PIECES = st.sampled_from([*"ab0.:/?#@[]%-_\\ üß。", "xn--", "%2F", "0x", "::1", "8443", "example", "\u200d"])


@given(st.lists(PIECES | st.characters(), max_size=12).map("".join), st.sampled_from(["https://", "https://a.ch", ""]))
@settings(max_examples=1500)
def test_an_accepted_url_is_stable_and_means_the_same_to_another_parser(rest, start):
    try:
        target = urls.parse(start + rest)
    except UrlRejected:
        return
    assert urls.parse(target.url) == target
    assert target.url.isascii() and target.url.isprintable() and " " not in target.url
    other = urllib3.util.parse_url(target.url)
    assert (other.host.strip("[]"), other.port or 443) == (target.host, target.port)
