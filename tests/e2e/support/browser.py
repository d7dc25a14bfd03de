"""Finding one's way around the dashboard with Playwright."""

from playwright.sync_api import expect

MARKUP = '<img src="x" onerror="document.title=1"><b>bold</b>'


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def section(page, name):
    return page.get_by_role("region", name=name, exact=True)


def open_job(page, daemon, job):
    page.goto(f"{daemon.url}/#/jobs/{job['id']}")
    expect(page.locator(".identity")).to_contain_text(job["id"])
