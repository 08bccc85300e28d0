from html.parser import HTMLParser

import repairrl
from repairrl.spec import Specification
from repairrl.supervisor.journal.story import Story
from tests.wrappers.worlds import TANK, TANK_TEXT, Script, play

NAME = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.texts.append(data)


def test_a_name_that_holds_html_shows_as_text_in_a_self_contained_page(tmp_path):
    specification = Specification.parse(TANK_TEXT.replace("asm fills:", f"assumption -- {NAME}\n"))
    folder, answers = tmp_path / "<i>tank", iter([False, True])
    env = repairrl.ShieldWrapper(
        Script([0, 5], [0, 2]), specification, journal=folder, on_repair=lambda _: next(answers), **TANK
    )
    play(env, 1)
    play(env, 1)
    page = Page(Story.read(folder).html())
    assert not page.tags & {"img", "script", "i", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert f"assumption {NAME}" in page.texts
    assert "Journal <i>tank" in page.texts
    assert NAME in Story.read(folder).text()
