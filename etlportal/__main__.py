from etlportal.cli import main

main()
