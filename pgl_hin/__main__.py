from pgl_hin.cli import main

raise SystemExit(main())
