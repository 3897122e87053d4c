controller:
  replicas: 2
pool:
  mig:
    strategy: mixed
agent:
  health:
    recoverySeconds: 1
limits:
  watchdog:
    policy: evict
elastic:
  parking: true
  idleSeconds: 2
