"""MIG: finding, labelling and handing out instances, and reshaping cards. See docs/reference/mig.md."""
