from gmv.cli import main

main()
