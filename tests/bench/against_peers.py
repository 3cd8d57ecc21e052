"""Times a running server against llama.cpp and its fork, which read a GGUF of the same model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

from engines import ATTENTIONS, DECODE, LlamaCpp, Work, time_nybble
from harness import Server
from setting import Setting, Table, bandwidth, ratios, spread


def against_peers(
    setting: Setting,
    server: Server,
    gguf: Path,
    token_bytes: float,
    works: Sequence[Work],
    peer_settings: Sequence[str] = ATTENTIONS,
) -> Table:
    """`token_bytes` are those of the weights that decoding one token reads, or 0 if unknown."""
    folders = {"llama.cpp": setting.llama_cpp, "ik_llama.cpp": setting.ik_llama_cpp}
    peers = {
        name: LlamaCpp(folder, gguf, setting.cores, peer_settings, name == "ik_llama.cpp")
        for name, folder in folders.items()
        if folder is not None
    }
    yield "work", "Nybble", "peer", "its speed", "ratio", "of bandwidth"
    for work in works:
        limits, ours, *others = setting.alternate(
            bandwidth if work == DECODE else lambda: 0.0,
            partial(time_nybble, server, work),
            *(partial(peer.time, work) for peer in peers.values()),
        )
        shares = [
            a * token_bytes / b for a, b in zip(ours, limits, strict=True) if b and token_bytes
        ]
        for (name, peer), theirs in zip(peers.items(), others, strict=True):
            yield (
                *(work.name, f"{median(ours):.1f}", f"{name} `{peer.best[work]}`"),
                *(f"{median(theirs):.1f}", ratios(ours, theirs)),
                spread(shares) if shares else "",
            )
