def test_a_server_is_asked_to_stop_and_gets_time_to(project, tmp_path):
    # Only the unconfined sandbox lets the server write a file outside its job.
    server = f"""
        import os, signal, sys
        from http.server import HTTPServer, SimpleHTTPRequestHandler

        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        signal.alarm(60)
        try:
            HTTPServer(("127.0.0.1", int(os.environ["PORT"])), SimpleHTTPRequestHandler).serve_forever()
        finally:
            open({str(tmp_path / "stopped")!r}, "w")
    """
    project.write({"app.py": server, "selfcorrect.toml": '[server]\nhealth = "/"'})
    assert (project.validate(sandbox="unconfined").passed, (tmp_path / "stopped").exists()) == (True, True)
