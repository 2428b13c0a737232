from attncap.cli import main

main()
