"""The table of disks, in the Chromium that is on PATH."""

from playwright.async_api import expect

from tests.dashboard.browsing import needs_chromium
from tests.dashboard.serving import web_node
from tests.storage.disks import publish
from tests.web.storing import full_disk

pytestmark = needs_chromium


async def test_an_operator_sees_disks_copies_and_trouble(cluster, page, tmp_path) -> None:
    node, root = await web_node(cluster, data_dir=tmp_path / "here", disk_bytes=2**23)
    other = await cluster.node(data_dir=tmp_path / "there", copies=2)
    await publish(other, "e", [1])
    await page.goto(root)
    ours, theirs = (page.locator(f'#disks [data-node="{one.id}"]') for one in (node, other))
    await expect(ours).to_contain_text(str(tmp_path / "here"))
    await expect(ours).to_contain_text("of 8 MiB")
    await expect(theirs).to_contain_text(f"2 of 2 at {node.id[:4]}")
    oldest = other.status()["disk"]["oldest"]
    await expect(theirs.locator("time")).to_have_attribute("datetime", oldest)

    await other._crash()
    await expect(ours).to_contain_text(f"{other.id[:4]} serving", timeout=10_000)
    await expect(page.locator("#figures")).to_contain_text("1 of 2")
    await expect(page.locator("#nodes .badge")).to_have_count(2)
    with full_disk():
        await cluster.source(node).publish("e", 2)
        await expect(page.locator("#disks .bad")).to_contain_text("No space left")
        await expect(page.locator("#nodes")).to_contain_text("cannot store")
