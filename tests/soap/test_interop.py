"""Each example, generated from the live WSDL, talks with Python clients at another node."""

import asyncio
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.soap.calls import soap_url
from tests.support import acquainted

EXAMPLES = Path(__file__).parents[2] / "examples" / "soap"
JARS = "jaxws-rt jaxws-api jaxb-api jaxb-runtime jws-api"
BUILD_S = 300
# The last command of each runs the client.
COMMANDS = {
    "zeep": [f"{shlex.quote(sys.executable)} client.py WSDL"],
    "php": ["php client.php WSDL"],
    "node": ["npm install --prefix . --no-audit --ignore-scripts soap@1", "node client.js WSDL"],
    "gsoap": [
        "wsdl2h -o nexus.h WSDL",
        "soapcpp2 -1 -j -C -x -I/usr/share/gsoap/import nexus.h",
        "g++ -I. -o client client.cpp soapC.cpp soapNexusNotifySoap11Proxy.cpp -lgsoap++",
        "./client",
    ],
    "java": [
        "wsimport -extension -p nexus WSDL",
        "javac -encoding UTF-8 -d . Client.java",
        "java Client",
    ],
}


def has_php() -> bool:
    command = ["php", "--ri", "soap"]
    return bool(shutil.which("php")) and not subprocess.run(command, capture_output=True).returncode


async def output_of(command: str, wsdl: str, folder: Path) -> str:
    class_path = ":".join([".", *(f"/usr/share/java/{jar}.jar" for jar in JARS.split())])
    process = await asyncio.create_subprocess_exec(
        *(wsdl if word == "WSDL" else word for word in shlex.split(command)),
        cwd=folder,
        env={**os.environ, "CLASSPATH": class_path, "LC_ALL": "C.UTF-8", "no_proxy": "127.0.0.1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(), BUILD_S)
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()
    assert process.returncode == 0, f"{command}\n{output.decode()}\n{errors.decode()}"
    return output.decode()


async def converse(toolkit: str, cluster, node, folder: Path) -> None:
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    wsdl = f"{soap_url(node)}?wsdl"
    *building, running = COMMANDS[toolkit]
    for command in building:
        await output_of(command, wsdl, folder)

    other = await cluster.node()
    await acquainted([node, other])
    source, heard = cluster.source(other), []

    async def reply(notification) -> None:
        heard.append(notification.data)
        await source.publish("greeting/python", "<grüße> & 𝄞")
        await source.publish("greeting/python", {"n": [1, "\0"]})

    await cluster.receiver(other).subscribe(f"greeting/{toolkit}", reply)
    assert (await output_of(running, wsdl, folder)).splitlines() == [
        "greeting/python <grüße> & 𝄞",
        r'greeting/python {"n":[1,"\u0000"]}',
        "UnknownSubscription",
    ]
    assert heard == [f"grüße from {toolkit}"]


@pytest.mark.parametrize("toolkit", ["zeep", "php"])
async def test_a_client_that_needs_no_build(toolkit, cluster, node, tmp_path) -> None:
    if toolkit == "php" and not has_php():
        pytest.skip("PHP with SOAP is not installed (apt-get install php-cli php-soap php-xml)")
    await converse(toolkit, cluster, node, tmp_path)


@pytest.mark.interop
@pytest.mark.timeout(2 * BUILD_S)
@pytest.mark.parametrize("toolkit", COMMANDS)
async def test_every_client(toolkit, cluster, node, tmp_path) -> None:
    await converse(toolkit, cluster, node, tmp_path)
