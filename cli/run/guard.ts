// A program of its own, beside each command. If `herdlock run` is killed outright, nobody renews the
// lease, and the command would carry on under a lock that is about to be someone else's. The guard sees
// its standard input close and ends the command first. After an ordinary end, `run` kills the guard.
import { text } from 'node:stream/consumers';
import { stopTree } from './process-tree.ts';

// The marker is sent before the command starts, and has to do alone if its id never follows.
const [marker, root] = (await text(process.stdin)).split(' ');
if (marker) await stopTree({ marker, root: Number(root) }, 0);
