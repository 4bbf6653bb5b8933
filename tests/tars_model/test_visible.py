"""The model reads a text as a person sees it: without markup, and without quoted earlier mail."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tars_model import Classifier
from tars_model.texts import visible, visible_texts
from tests.tiny import LABELS

OWN = "My card was charged twice and I want a refund."
OLD = "Your order has shipped! The courier will deliver your parcel on Thursday."
WROTE = "On Mon, 2 Mar 2026, Shop <shop@example.com> wrote:"
WROTE_IN_HTML = WROTE.replace("<", "&lt;").replace(">", "&gt;")
FIELDS = "From: Shop <shop@example.com>\nSent: Monday, March 2, 2026 10:15 AM\nTo: Anna\nSubject: Your order"
FIELDS_IN_HTML = "<b>From:</b> Shop<br><b>Sent:</b> Monday, March 2, 2026 10:15<br><b>To:</b> Anna<br><b>Subject:</b> x"
CSS = "p.s0{margin:0cm;font-size:11.0pt;font-family:Calibri,sans-serif;color:#1F497D}"


def seen(text):
    return visible_texts(pa.array(["plain", text, None]))[1].as_py()


@pytest.mark.parametrize(
    "text",
    [
        f"<html><head><title>Mail</title><style>{CSS}</style></head><body><p class=s0>{OWN}</p></body></html>",
        f'\ufeff<?xml version="1.0" encoding="latin-1"?>\n<!DOCTYPE html>\n<HTML><BODY>{OWN}</BODY></HTML>',
        f"<html><head><style>{CSS}</style><body>{OWN}",
        f"<style>{CSS}</style>{OWN}",
        f"<p>{OWN}",
        f"{OWN}<br />",
        f'{OWN} <img src="cid:logo.png">',
        "<div>My card was\n   charged&nbsp;twice and I want a re<b>fund</b>.<o:p></o:p></div>",
        'My card was <b>charged twice</b> and I want a <a href="https://example.com/delivery">refund</a>.',
        "<table><tr><td>My card was charged twice</td><td>and I want a refund.</td></tr></table>",
        f'<div style="DISPLAY: none">{OLD}</div><!-- {OLD} --><script>a = "<p>x</p>"</script><p>{OWN}</p>',
        f"&lt;p&gt;{OWN}&lt;/p&gt;",
        "My card was charged twice and I want a refund&#46;",
        f'<p><img src="data:image/png;base64,{"A" * 3_000_000}">{OWN}</p>',
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_markup_is_left_out(text):
    assert seen(text) == OWN


def test_an_articles_blockquote_is_read():
    assert seen(f"<p>{OWN}</p><blockquote>{OLD}</blockquote>") == f"{OWN}\n{OLD}"


def test_blocks_stay_apart_and_entities_are_decoded_once():
    assert seen("<ul><li>soup</li><li>Größe &amp;lt; 5</li></ul>tea<br>cake") == "soup\nGröße &lt; 5\ntea\ncake"
    assert seen("Tom &amp; Jerry: example.com/?a=1&copy=2") == "Tom & Jerry: example.com/?a=1&copy=2"


@pytest.mark.parametrize(
    "quote",
    [
        f"{WROTE}\n> {OLD}",
        f"{WROTE}\r\n\r\n>{OLD}\r\n>\r\n>> {OLD}\r\n",
        f"{WROTE}\n{OLD}",
        f"On Mon, Mar 2, 2026 at 10:15 AM Shop Support <\nshop@example.com> wrote:\n\n> {OLD}",
        f"On Mon, Mar 2, 2026 at 10:15 AM Shop Support <shop@example.com>\nwrote:\n\n> {OLD}",
        f"Shop wrote:\n> {OLD}",
        f"> {OLD}",
        f"{FIELDS}\n\n{OLD}",
        f"From: shop@example.com\nTo: anna@example.com\nSubject: Your order\n\n{OLD}",
        f"{'_' * 32}\n{FIELDS}\n\n{OLD}\n\n{WROTE}\n> {OLD}",
        f"-----Original Message-----\n{FIELDS}\n\n{OLD}",
        f"----- Original Message -----\nFrom: Shop\n\n{OLD}",
        f"---------- Forwarded message ---------\n{FIELDS}\n\n{OLD}",
        f"Begin forwarded message:\n\n> From: Shop <shop@example.com>\n> Date: 2 March 2026\n>\n> {OLD}",
        f"Am 02.03.26 um 10:15 schrieb Shop:\n> {OLD}",
        f"Le lun. 2 mars 2026 à 10:15, Shop <shop@example.com> a écrit\u00a0:\n> {OLD}",
        f"El lun, 2 mar 2026 a las 10:15, Shop (<shop@example.com>) escribió:\n{OLD}",
        f"пн, 2 марта 2026, 10:15 Shop <shop@example.com>:\n> {OLD}",
        f"Shop <shop@example.com> 于2026年3月2日周一 10:15写道\uff1a\n> {OLD}",
        f"-----Ursprüngliche Nachricht-----\nVon: Shop\nAn: Anna\nBetreff: Bestellung\n\n{OLD}",
        f"Von: Shop\nGesendet: Montag, 2. März 2026 10:15\nAn: Anna\nBetreff: Bestellung\n\n{OLD}",
        f"De : Shop <shop@example.com>\nEnvoyé : lundi 2 mars 2026 10:15\nÀ : Anna\nObjet : Colis\n\n{OLD}",
        f"Lähettäjä: Shop <shop@example.com>\nLähetetty: 2.3.2026 10:15\nVastaanottaja: Anna\nAihe: x\n\n{OLD}",
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_quoted_mail_is_left_out(quote):
    assert seen(f"{OWN}\n\n{quote}") == OWN


@pytest.mark.parametrize(
    "quote",
    [
        f'<div class="gmail_quote"><div>{WROTE_IN_HTML}<br></div><blockquote>{OLD}</blockquote></div>',
        f'<div>{WROTE_IN_HTML}</div><blockquote type="cite"><p>{OLD}</p></blockquote>',
        f"<p>{WROTE_IN_HTML}</p><blockquote>{OLD}</blockquote>",
        f'<hr><div id="divRplyFwdMsg">{FIELDS_IN_HTML}</div><div>{OLD}</div>',
    ],
    ids=["Gmail", "Apple Mail", "unmarked", "Outlook"],
)
def test_quoted_mail_is_left_out_of_html(quote):
    assert seen(f"<div>{OWN}</div>{quote}") == OWN


@pytest.mark.parametrize("reply", ["Cancel my order", "Charged twice!", "我要退款", f"Hi,\nThanks,\n{OWN}"])
def test_a_short_reply_that_says_something_is_read_alone(reply):
    assert seen(f"{reply}\n\n{WROTE}\n> {OLD}") == reply


def test_replies_below_and_between_quotes_are_read():
    assert seen(f"{WROTE}\n> {OLD}\n\n{OWN}") == OWN
    assert seen(f"{WROTE}\n> {OLD}\n{OWN}\n> Anything else?\nNo.") == f"{OWN}\nNo."
    assert seen(f'<div class="gmail_quote">{WROTE_IN_HTML}<blockquote>{OLD}</blockquote>{OWN}</div>') == OWN


@pytest.mark.parametrize("header", [FIELDS, f"Received: from mail.example.com\n\tby example.org\n{FIELDS}"])
def test_a_mails_own_header_is_no_quote(header):
    assert seen(f"{header}\n\n{OWN}\n\n{WROTE}\n> {OLD}") == f"{header}\n\n{OWN}"


def test_a_line_that_looks_like_a_field_is_no_part_of_the_header_below_it():
    assert seen(f"Problem: {OWN}\n\n{FIELDS}\n\n{OLD}") == f"Problem: {OWN}"


@pytest.mark.parametrize(
    "note", ["", "Hi, can you take a look?", "Siehe unten\nSent from my iPhone", "+1\nBest regards,\nAnna Meyer, Sales"]
)
@pytest.mark.parametrize("latest", [f"{WROTE}\n> {OWN}", f"---- Forwarded message ----\n{FIELDS}\n\n{OWN}"])
def test_the_latest_quoted_mail_is_read_where_the_writer_added_next_to_nothing(note, latest):
    read = seen(f"{note}\n\n{latest}\n> {WROTE}\n>> {OLD}")
    assert read.startswith(f"{note}\n\n{latest}".strip())
    assert OLD not in read


@pytest.mark.parametrize(
    "text",
    [
        "How do I centre a <div> in CSS?",
        "<div> is not centred, and the <br> tag does nothing",
        "What goes between <p> and </p> in a page?",
        "Typing <script>alert(1)</script> as my name breaks the page.",
        "Why is `<b>bold</b>` shown as it is?",
        "List<String> fails if a < b && c > d. Write to <anna@example.com> <3",
        "The app crashes at once, and the log says:\n\n> TypeError: x is undefined\n> at main.js",
        "This fails on my machine every time\n>>> import tars",
        "Deliveries were late again this week\n>50% of them, in fact",
        "On Monday the courier wrote:\nParcel left at the door.\nBut it is not there.",
        "Please rebook the flight below.\nFrom: London\nTo: Paris\nDate: 2 March 2026 10:15\nSeats: 2\nThanks",
        f"A new form was sent in.\nName: Anna\nEmail: anna@example.com\nDate: 2026-03-02 10:15\nMessage: {OWN}",
    ],
)
def test_prose_stays_as_it_is(text):
    assert seen(text) == text


def test_plain_texts_are_never_turned_into_python_strings(monkeypatch):
    monkeypatch.setattr(visible.HtmlReader, "read", None)
    for name in ("without_quoted_mail", "_decode_entities"):
        monkeypatch.setattr(visible, name, None)
    texts = pa.array([OWN, "R&D says 2 < 3", "Hello,\n\nTwo things:\n- soup\n- tea\n\nThanks,\nAnna", ""])
    assert visible_texts(texts) is texts


@pytest.mark.parametrize(
    "rest",
    [
        "<div>" * 500_000,
        "<span>" * 9000 + "</b>" * 500_000,
        "<p " + " ".join(f"a{n}=1" for n in range(200_000)) + ">",
        "\n> " * 1_000_000,
        "\nOn 1 " + "a " * 1_000_000 + ":\n",
        ("\nOn 2026 " + "a " * 20 + ":") * 20_000,
    ],
    ids=["nested", "stray tags", "attributes", "quotes", "one line", "almost attributions"],
)
def test_a_hostile_text_keeps_its_start(rest):
    start = f"<p>{OWN}</p>" if rest.startswith("<") else OWN
    assert seen(start + rest).startswith(OWN)


PIECES = [
    "<p>",
    "</p>",
    "<br>",
    "<!--",
    "<style>",
    "</html>",
    "&#0;",
    "&#xD800;",
    "\x00",
    "\n",
    "> ",
    WROTE,
    FIELDS,
    OWN,
]


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), max_size=4))
def test_a_text_is_read_the_same_whatever_its_neighbours(texts):
    assert visible_texts(pa.array(["x", *texts], pa.large_string())[1:]).to_pylist() == list(map(seen, texts))


def test_a_classifier_scores_and_embeds_what_is_seen_unless_told_otherwise(nli_model, dual_model):
    texts = ["soup with bread and cheese", f"<style>{CSS}</style>soup with bread and cheese", '<img src="a.png">']
    for model, options in [(dual_model, {}), (nli_model, {"shortlist": 2, "shortlist_model": dual_model})]:
        scores = Classifier.load(model, **options).score(texts, LABELS)
        assert scores.statuses == ["ok", "ok", "empty"]
        np.testing.assert_allclose(scores.values[0], scores.values[1], atol=1e-6)
        assert Classifier.load(model, raw_text=True, **options).score(texts, LABELS).statuses[1:] == ["truncated", "ok"]
    plain, marked_up = Classifier.load(dual_model).embed(texts[:2])
    np.testing.assert_allclose(plain, marked_up, atol=1e-6)
