"""What the browser tests ask of a page."""

SHOWN = ".page:not([hidden])"
CALLS = f"{SHOWN} .calls select"


def shown(page):
    return page.locator(SHOWN).get_attribute("data-id")


def address(page):
    return page.evaluate("location.hash")[1:]


def selected_step(page):
    return int(page.locator(".step.selected").get_attribute("data-step"))


def step_of(page, expression):
    """The step whose heading has this text, scrolled to and with its values drawn."""
    step = page.locator(f"{SHOWN} .step", has=page.locator("header button", has_text=expression)).first
    step.scroll_into_view_if_needed()
    step.locator(".cell").first.wait_for()
    step.scroll_into_view_if_needed()  # the values of the steps above may have pushed it off the screen
    return step


def choice(select):
    return select.evaluate("(select) => select.selectedOptions[0].text")


def chosen_call(page):
    return choice(page.locator(CALLS))


def result_cells(step):
    return step.locator(".values-after .cell")


def number(text):
    return float(text.replace("−", "-"))


def scroll_by(page, pixels):
    """Returns once the page has heard that the scrolling ended."""
    page.evaluate(
        """(pixels) => new Promise((done) => {
            addEventListener("scrollend", () => done(), { once: true });
            scrollBy(0, pixels);
        })""",
        pixels,
    )


def top_of(locator):
    return locator.bounding_box()["y"]
