from longtalk.app.cli.main import main

main()
