"""The panels. Every button calls a public function, and every panel shows the call."""
