"""Images and audio: how text refers to them, how they are checked and decoded, and where they are stored."""
