agent:
  health:
    recoverySeconds: 5
limits:
  watchdog:
    policy: evict
    graceSeconds: 2
elastic:
  parking: true
  idleSeconds: 2
