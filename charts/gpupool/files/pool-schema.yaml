# The spec of a GpuPool. It goes into the CRD, and the chart checks the values under `pool` against it.
type: object
properties:
  driver:
    description: NVIDIA's driver container, for nodes that have a card and no driver.
    type: object
    x-kubernetes-validations:
      - rule: "!self.?usePrecompiled.orValue(false) || (has(self.version) && !self.version.contains('.'))"
        fieldPath: .version
        message: must be a driver branch, such as "580", when usePrecompiled is true
    properties:
      <<: &operand
        repository:
          description: Registry and path, without the image's name.
          type: string
          maxLength: 255
          pattern: ^[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?(/[a-z0-9._-]+)*$
        image: {type: string, maxLength: 255, pattern: "^[a-z0-9._-]+(/[a-z0-9._-]+)*$"}
        version:
          description: A tag or a digest. The driver's tag gets the node's OS added, as in 580.95.05-ubuntu24.04.
          type: string
          maxLength: 80
          pattern: ^([A-Za-z0-9_][A-Za-z0-9._-]*|sha256:[0-9a-f]{64})$
        imagePullPolicy: {type: string, enum: [Always, IfNotPresent, Never]}
        imagePullSecrets:
          description: Names of Secrets in gpupool's namespace, beside the chart's own.
          type: array
          items: &name {type: string, maxLength: 253, pattern: "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"}
        env:
          type: array
          items:
            type: object
            required: [name]
            properties:
              name: {type: string, pattern: "^[A-Za-z_][A-Za-z0-9_.-]*$"}
              value: {type: string}
        resources:
          type: object
          properties:
            requests: &amounts
              type: object
              additionalProperties:
                x-kubernetes-int-or-string: true
                pattern: ^[0-9]+([.][0-9]+)?([KMGTPE]i|[mkMGTPE])?$
            limits: *amounts
        hostNetwork: {type: boolean}
      enabled:
        description: False installs and upgrades no driver, and leaves those that run. Default, true.
        type: boolean
      args: {description: "Default, [init].", type: array, items: {type: string}}
      nodeSelector:
        description: Only nodes with these labels get a driver.
        <<: &labels
          type: object
          additionalProperties: {type: string, maxLength: 63, pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$"}
      kernelModuleType: {type: string, enum: [auto, open, proprietary]}
      usePrecompiled: {description: Use the image built for the node's kernel., type: boolean}
      useDriverToolkit: {description: "On OpenShift, build with the Driver Toolkit. Default, true.", type: boolean}
      driverToolkitImage: {description: "Default, the one in OpenShift's image stream.", type: string, pattern: '^\S*$'}
      repoConfig: {description: A ConfigMap of package repository files., <<: *name}
      certConfig: {description: A ConfigMap of certificates to trust., <<: *name}
      kernelModuleConfig: {description: "A ConfigMap of module parameters, such as nvidia.conf.", <<: *name}
      virtualTopologyConfig: {description: A ConfigMap with nvidia-topologyd.conf., <<: *name}
      secretEnv: {description: A Secret whose keys become variables., <<: *name}
      licensing:
        description: For vGPU guests. Holds gridd.conf and, with NLS, client_configuration_token.tok.
        type: object
        x-kubernetes-validations:
          - rule: self.?secretName.orValue('') == '' || self.?configMapName.orValue('') == ''
            fieldPath: .configMapName
            message: give secretName or configMapName, not both
        properties:
          secretName: *name
          configMapName: *name
          nlsEnabled: {description: "Default, true.", type: boolean}
      startupTimeoutSeconds:
        description: How long the driver may take to build and load. Default, 1200.
        type: integer
        minimum: 10
        maximum: 86400
  toolkit:
    description: NVIDIA's container toolkit, for nodes that get their driver from gpupool and have no toolkit.
    type: object
    properties:
      <<: *operand
      enabled:
        description: False installs and upgrades no toolkit, and leaves those that run. Default, true.
        type: boolean
      withHostDriver:
        description: Also install it beside a driver that gpupool did not install. This restarts the container runtime.
        type: boolean
      installDir: {description: "Default, /usr/local/nvidia.", type: string, pattern: "^(/[A-Za-z0-9_][A-Za-z0-9._-]*)+$"}
  upgrade:
    description: How a change to the driver or the toolkit reaches nodes.
    type: object
    properties:
      automatic:
        description: False upgrades only nodes labelled gpupool.io/upgrade=now. Default, true.
        type: boolean
      maxParallel: {description: "Nodes upgraded at once; 0 is any number. Default, 1.", type: integer, minimum: 0}
      maxUnavailable:
        description: GPU nodes that may be out of service for any reason; a percentage is rounded up. Default, 25%.
        x-kubernetes-int-or-string: true
        minimum: 1
        pattern: ^(100|[1-9][0-9]?)%$
      drain:
        type: object
        properties:
          force: {description: Also evict GPU pods that nothing would create again., type: boolean}
          timeoutSeconds:
            description: After this long the upgrade counts as failed; 0 is never. Default, 300.
            <<: &seconds {type: integer, minimum: 0, maximum: 31536000}
      waitForCompletion:
        description: Before the drain, wait for these pods on the node to finish.
        type: object
        properties:
          podSelector: {description: "A label selector, such as app=training.", type: string, maxLength: 1024}
          timeoutSeconds: {description: "Default, 0, which is for ever.", <<: *seconds}
  mig:
    type: object
    properties:
      strategy: {description: "Default, single.", type: string, enum: [none, single, mixed]}
  validation:
    type: object
    properties:
      enabled: {description: "False opens a node as soon as its agent is ready. Default, true.", type: boolean}
      timeoutSeconds: {description: "Default, 300.", type: integer, minimum: 10, maximum: 86400}
  daemonsets:
    description: For the pods of the driver and the toolkit.
    type: object
    properties:
      labels: *labels
      annotations: {type: object, additionalProperties: {type: string}}
      priorityClassName: {description: "Default, system-node-critical.", <<: *name}
      tolerations:
        description: Default, every taint.
        type: array
        maxItems: 100
        items:
          type: object
          x-kubernetes-validations:
            - rule: self.?operator.orValue('') != 'Exists' || self.?value.orValue('') == ''
              fieldPath: .value
              message: must be empty when operator is Exists
            - rule: self.?operator.orValue('') == 'Exists' || self.?key.orValue('') != ''
              fieldPath: .key
              message: is needed unless operator is Exists
          properties:
            key: {type: string, maxLength: 317}
            operator: {type: string, enum: [Exists, Equal]}
            value: {type: string, maxLength: 63}
            effect: {type: string, enum: ["", NoSchedule, PreferNoSchedule, NoExecute]}
            tolerationSeconds: {type: integer}
