"""A scripted model for other people's clients. It is also their proxy, so that they can reach nothing else."""

import json

from tests.support.model_server import LoopbackServer, QuietHandler


class AgentModel(LoopbackServer):
    """`script` takes a request's messages, and gives text, or a command for the `bash` tool as `{"command": ...}`."""

    def __init__(self, script):
        super().__init__(_Handler)
        self.script, self.url = script, f"{self.root}/v1"
        self.requests, self.strays = [], []

    @property
    def as_only_proxy(self):
        names = {"http_proxy": self.root, "https_proxy": self.root, "all_proxy": self.root, "no_proxy": "127.0.0.1"}
        return {**names, **{name.upper(): value for name, value in names.items()}}


class _Handler(QuietHandler):
    def do_CONNECT(self):
        self.server.owner.strays.append(self.path)
        self.send_json({"error": "there is no way out"}, 403)

    do_GET = do_CONNECT

    def do_POST(self):
        if self.path != "/v1/chat/completions":
            return self.do_CONNECT()
        server, body = self.server.owner, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(body)
        reply = server.script(body["messages"])
        message = {"role": "assistant", "content": reply}
        if isinstance(reply, dict):
            function = {"name": "bash", "arguments": json.dumps(reply)}
            call = {"id": f"call-{len(server.requests)}", "type": "function", "function": function}
            message |= {"content": "Next step.", "tool_calls": [call]}
        choice = {"index": 0, "finish_reason": "tool_calls" if isinstance(reply, dict) else "stop"}
        usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}
        answer = {"id": "chat-1", "created": 1, "model": body["model"], "usage": usage}
        if not body.get("stream"):
            return self.send_json({**answer, "object": "chat.completion", "choices": [{**choice, "message": message}]})
        chunk = {**answer, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]}
        self.start(200, {"Content-Type": "text/event-stream"})
        return self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())
