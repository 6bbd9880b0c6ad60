class _NVRTCProgram:
    def compile(self, options=(), log_stream=None):
        return b"", {}
