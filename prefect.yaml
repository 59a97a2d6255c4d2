name: onnxship

# The entrypoints are modules of the installed package, so a worker has nothing to pull.
pull: []

deployments:
  - name: on-demand
    description: Take one checkpoint to a verified ONNX release.
    entrypoint: onnxship.flows.on_demand.ship_model
    work_pool:
      name: onnxship
      job_variables:
        env:
          DO_NOT_TRACK: "1"
