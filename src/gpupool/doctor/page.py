"""Writes docs/reference/findings.md: `python -m gpupool.doctor.page > docs/reference/findings.md`."""

from gpupool.doctor.catalogue import GROUPS
from gpupool.doctor.catalogue.fault import Fault
from gpupool.doctor.mend.remedies import REMEDIES

_HEAD = """<!-- Generated from the doctor's catalogue by `python -m gpupool.doctor.page`. Do not edit. -->
# The doctor's findings

Every finding of [`gpupool doctor`](doctor.md). Search here for your message, or pipe your log into it."""


def troubleshooting_page() -> str:
    parts = [_HEAD, "| Area | Findings |\n|---|---|"]
    for area, faults in GROUPS.items():
        parts[1] += f"\n| {area} | {', '.join(f'[{fault.id}](#{fault.id})' for fault in faults)} |"
        parts += [f"## {area}", *map(_entry, faults)]
    return "\n\n".join(parts) + "\n"


def _entry(fault: Fault) -> str:
    mended = " `--fix` can make the edit." if fault.id in REMEDIES else ""
    return (
        f"### {fault.id}\n\n{fault.title} ({fault.severity}).\n\n"
        f"- **Sign:** {fault.sign}\n- **Cause:** {fault.cause}\n- **Fix:** {fault.fix}{mended}"
    )


if __name__ == "__main__":
    print(troubleshooting_page(), end="")
