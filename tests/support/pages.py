"""What a browser would make of a page."""

from html.parser import HTMLParser

MARKUP = "<script>alert(1)</script><img src=x>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text, self.links = set(), set(), "", {}
        self._address = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        self._address = dict(attributes).get("href")

    def handle_data(self, data):
        self.text += data
        if self._address:
            self.links[data], self._address = self._address, None
