"""Generated from ../kubelet.proto by `make protos`. Do not edit."""
