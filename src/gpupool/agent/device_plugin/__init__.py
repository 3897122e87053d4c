"""Advertises the cards to the kubelet, and answers it from each pod's Grant."""
