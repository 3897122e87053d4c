"""The ledger of one machine, kept by its kernel.

A share is booked for as long as some process holds a socket whose abstract name describes it. Every user can
list those names, nobody needs a common folder, and a killed process cannot leave one behind.
"""

import hashlib
import os
import re
import socket
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpupool.agent.settings import ElasticTerms
from gpupool.model.grant import CardShare

SOCKETS = Path("/proc/net/unix")
FORMAT_VERSION = 1


class ElasticClaim(NamedTuple):
    uid: int
    terms: ElasticTerms


def pool_name(nvml: Path) -> str:
    """Everyone who uses one driver meets under one name."""
    return f"gpupool/{FORMAT_VERSION}/{hashlib.sha256(bytes(nvml)).hexdigest()[:12]}"


def agent_address(pool: str) -> str:
    return f"\0{pool}/agent"


def turns_address(pool: str, share_id: str) -> str:
    return f"{pool}/turns/{share_id}"


def claim_elastic(pool: str, share_id: str, terms: ElasticTerms) -> socket.socket:
    """An agent of an earlier release does not see this one, and so takes the share for reserved."""
    held = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    figures = (
        os.getuid(),
        round(terms.idle_seconds * 1000),
        round(terms.wait_seconds * 1000),
        int(terms.parking),
    )
    held.bind(f"\0{pool}/{share_id}/elastic/{'/'.join(map(str, figures))}")
    return held


def read_elastic_claims(pool: str) -> dict[str, ElasticClaim]:
    pattern = re.escape(f"@{pool}/") + r"([0-9a-f]{12})/elastic" + r"/([0-9]{1,10})" * 3 + r"/([01])$"
    return {
        share_id: ElasticClaim(
            int(uid),
            ElasticTerms(
                idle_seconds=int(idle_ms) / 1000, wait_seconds=int(wait_ms) / 1000, parking=parking == "1"
            ),
        )
        for share_id, uid, idle_ms, wait_ms, parking in re.findall(
            pattern, SOCKETS.read_text(errors="replace"), re.MULTILINE
        )
    }


def claim(pool: str, share_id: str, share: CardShare) -> socket.socket:
    held = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    held.bind(f"\0{pool}/{share_id}/{share.uuid}/{share.memory_mib}/{share.compute_percent or 0}")
    return held


def read_claims(pool: str) -> dict[str, list[CardShare]]:
    pattern = re.escape(f"@{pool}/") + r"([0-9a-f]+)/([\w-]+)/([0-9]{1,8})/([0-9]{1,3})$"
    claims = defaultdict(list)
    for share_id, uuid, mib, percent in set(
        re.findall(pattern, SOCKETS.read_text(errors="replace"), re.MULTILINE)
    ):
        claims[share_id].append(
            CardShare(uuid=uuid, memory_mib=int(mib), compute_percent=int(percent) or None)
        )
    return dict(claims)
