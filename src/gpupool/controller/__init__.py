"""The controller: the admission webhook, and the extender beside a kube-scheduler."""
