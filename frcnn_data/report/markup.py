"""Elements, in which text can only ever be text."""

from lxml import etree

from ..core.errors import printable

Element = etree._Element
Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """An underscore in an attribute's name is a hyphen, and is dropped at its end, as in `class_`."""
    named = {key.rstrip("_").replace("_", "-"): printable(value) for key, value in attributes.items()}
    element = etree.Element(name, named)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def table(headings: list[Child], rows: list[list[Child]]) -> Element:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    return tag(
        "div",
        tag("table", head, tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))),
        class_="wide",
    )


def figure(title: str, content: Element, note: str = "") -> Element:
    return tag("figure", tag("figcaption", tag("b", title), tag("span", note) if note else None), content)


def folded(shown: Element, title: str, rest: Element) -> Element:
    """`rest` opens on a click, or when the browser's search finds something in it."""
    return tag("div", shown, tag("details", tag("summary", title), rest))
