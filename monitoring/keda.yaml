# Scales the Deployment `email-worker` on the depth of the queue `emails`.
#
# KEDA logs in as a user with the `monitoring` tag. Give it permissions in the vhost that match
# nothing (`^$`): it can then see the counts, and neither read nor change a message.
apiVersion: v1
kind: Secret
metadata:
  name: warren-monitoring
stringData:
  host: http://keda:PASSWORD@warren.default.svc:15672/
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: warren-monitoring
spec:
  secretTargetRef:
    - parameter: host
      name: warren-monitoring
      key: host
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: email-worker
spec:
  scaleTargetRef:
    name: email-worker
  minReplicaCount: 0
  maxReplicaCount: 20
  triggers:
    - type: rabbitmq
      metadata:
        # Over AMQP, KEDA would miss unacked messages and stop workers that are busy.
        protocol: http
        vhostName: /
        queueName: emails
        # Ready and unacked messages for each worker. Delayed and parked ones do not count.
        mode: QueueLength
        value: "50"
      authenticationRef:
        name: warren-monitoring
