apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.gpupool.io
  # Raise it in each release that changes this file: the controller replaces a definition with a lower one.
  annotations: {gpupool.io/revision: "2"}
spec:
  group: gpupool.io
  scope: Cluster
  names: {kind: GpuNode, plural: gpunodes, singular: gpunode, categories: [gpupool]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Ready, type: boolean, jsonPath: .status.ready}
        - {name: Stage, type: string, jsonPath: .status.stage}
        - {name: Cards, type: integer, jsonPath: .status.cardCount}
        - {name: Healthy, type: integer, jsonPath: .status.healthyCardCount}
        - {name: Model, type: string, jsonPath: .status.models}
        - {name: Driver, type: string, jsonPath: .status.driverVersion}
        - {name: Delivery, type: string, jsonPath: .status.driverDelivery, priority: 1}
        - {name: Agent, type: string, jsonPath: .status.agentVersion, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
        - {name: Bring-up, type: string, jsonPath: .status.stageMessage}
      schema:
        openAPIV3Schema:
          description: The cards of the Node of the same name, written by its agent.
          type: object
          properties:
            status:
              type: object
              properties:
                ready:
                  description: Whether the agent could serve pods when it last wrote. Its Lease says whether it lives.
                  type: boolean
                message: {type: string, description: Why the node is not ready.}
                stage: {type: string, description: How far the node has come. The controller writes it.}
                stageMessage: {type: string, description: "What that stage waits for, or why it has failed."}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string}
                agentVersion: {type: string}
                driverVersion: {type: string}
                driverDelivery: {type: string, description: Who puts the driver's files into containers.}
                cardCount: {type: integer, minimum: 0}
                healthyCardCount: {type: integer, minimum: 0}
                models: {type: string}
                cards:
                  type: array
                  maxItems: 128
                  items:
                    type: object
                    required: [uuid, index, model, memoryMiB]
                    x-kubernetes-validations:
                      - rule: "!has(self.unaccountedMiB) || self.unaccountedMiB <= self.memoryMiB"
                        message: unaccountedMiB cannot exceed memoryMiB
                    properties:
                      uuid: {type: string}
                      index: {type: integer, minimum: 0}
                      model: {type: string}
                      memoryMiB: {type: integer, minimum: 1, description: The total less the driver's reserve.}
                      unaccountedMiB: {type: integer, minimum: 0, description: Held without a Grant.}
                      outsiders:
                        description: Who uses the card without a Grant, largest first.
                        type: array
                        items:
                          type: object
                          required: [cause, owner]
                          properties:
                            cause: {type: string}
                            owner: {type: string}
                            memoryMiB: {type: integer, nullable: true}
                      numaNode: {type: integer, nullable: true}
                      links:
                        description: The link to each card of the node, by index, as nvidia-smi topo -m names it.
                        type: array
                        items: {type: string}
                      healthy: {type: boolean}
                      unhealthyReason: {type: string, nullable: true}
                      cordoned: {type: boolean, description: Whether the Node's gpupool.io/cordoned-cards names it.}
                      mig:
                        description: Set if this is a MIG instance. Its index and model are its card's.
                        type: object
                        required: [profile, strategy, parentUUID, gpuInstanceID, computeInstanceID, slices, parentSlices, parentMemoryMiB]
                        properties:
                          profile: {type: string}
                          strategy: {type: string, enum: [single, mixed]}
                          parentUUID: {type: string}
                          gpuInstanceID: {type: integer}
                          computeInstanceID: {type: integer}
                          slices: {type: integer}
                          parentSlices: {type: integer}
                          parentMemoryMiB: {type: integer}
                      reshaping: {type: boolean, description: It takes no new pods while its card's MIG layout changes.}
                      exclusive: {type: boolean, description: "In exclusive-process compute mode, so it takes no shares."}
                      guests:
                        description: Containers that another device plugin served, with what it promised them. Part of unaccountedMiB.
                        type: array
                        items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                observed: {type: boolean, description: Another stack has the node. gpupool only reports on it.}
                tenants:
                  description: How each container on the node is held to its Grant.
                  type: array
                  items:
                    type: object
                    required: [podUID, container, layer]
                    properties:
                      podUID: {type: string}
                      container: {type: string}
                      layer: {type: string, enum: [card, driver, shim, watchdog]}
                      overrun: {type: string, nullable: true, description: Set while it is over its Grant.}
                      state:
                        description: Of an elastic share, active, idle, parked or waiting. Null for a reserved one.
                        type: string
                        nullable: true
                      note: {type: string, nullable: true, description: "Why it cannot be parked, or what it waits for."}
                      mustLeave: {type: string, nullable: true, description: Why it should be evicted.}
                      wanted:
                        description: The size that an elastic container's own variables ask for.
                        type: object
                        nullable: true
                        properties:
                          memoryMiB: {type: integer}
                          memoryPercent: {type: number}
                          computePercent: {type: integer}
                      resize:
                        description: The agent's answer to the pod's gpupool.io/resizing.
                        type: object
                        nullable: true
                        required: [proposal, agreed]
                        properties:
                          proposal: {type: string}
                          agreed: {type: boolean}
                          uuid: {type: string}
                          usedMiB: {type: integer}
                findings:
                  description: What gpupool doctor finds on the node. Null until the agent has examined it.
                  type: array
                  nullable: true
                  items:
                    type: object
                    required: [id, severity]
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      id: {type: string}
                      severity: {type: string}
                      title: {type: string}
                      evidence: {type: array, items: {type: string}}
                      cause: {type: string}
                      fix: {type: string}
