from onnxship.cli import main

main()
