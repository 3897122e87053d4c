agent:
  health:
    recoverySeconds: 5
