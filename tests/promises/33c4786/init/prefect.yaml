# From this folder:
#   prefect work-pool create onnxship --type process
#   prefect deploy --all
#   prefect worker start --pool onnxship --limit 1    # on each machine
name: onnxship

# The entrypoints are modules of the installed package, so a worker has nothing to pull.
pull: []

definitions:
  # By the tag and the heartbeats, the server tells when a run's worker is lost.
  tags: &tags [onnxship]
  work_pool: &work_pool
    name: onnxship
    job_variables:
      env:
        # Workers run in a temporary folder, so this is the catalog's absolute path on each of them.
        ONNXSHIP_CATALOG: "{{ $PWD }}/models.yaml"
        PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"
        PREFECT_CLIENT_MAX_RETRIES: "7"
        DO_NOT_TRACK: "1"

deployments:
  - name: on-demand
    description: Take one checkpoint to a verified ONNX release.
    entrypoint: onnxship.flows.on_demand.ship_model
    concurrency_limit: 2
    tags: *tags
    work_pool: *work_pool

  - name: nightly
    description: Release every model of the catalog that changed.
    entrypoint: onnxship.flows.nightly.nightly
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    tags: *tags
    work_pool: *work_pool

  - name: after-training
    description: Release the catalog's model that an onnxship.training.finished event names.
    entrypoint: onnxship.flows.nightly.nightly
    triggers:
      - type: event
        name: Ship a model when its training has finished
        expect: [onnxship.training.finished]
        parameters:
          models: "{{ event.payload.model }}"
    concurrency_limit: 1
    tags: *tags
    work_pool: *work_pool

  - name: catalog-entry
    description: One model of the catalog. The nightly flow shares these runs among the workers.
    entrypoint: onnxship.flows.entry.ship_entry
    # Raise this with the number of workers.
    concurrency_limit: 4
    tags: *tags
    work_pool: *work_pool

  - name: rollback
    description: Make an earlier release the live one.
    entrypoint: onnxship.flows.rollback.rollback
    concurrency_limit: 1
    tags: *tags
    work_pool: *work_pool
