from trinet.cli.main import main

raise SystemExit(main())
